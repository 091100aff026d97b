"""The paper's tokenizer: each frame of an encoder's layer becomes its nearest k-means centroid."""

import logging
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from espnet_speechgpt.artefacts.atomic import atomic_folder
from espnet_speechgpt.artefacts.pinned import pin
from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.artefacts.weights import read_weights
from espnet_speechgpt.cluster.progress import PROGRESS, tracked
from espnet_speechgpt.corpus.augment import varied
from espnet_speechgpt.corpus.mixing import Mixture
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.tokenizer.centroids import read_centroids, read_position_means
from espnet_speechgpt.tokenizer.codebook import (
    CENTROIDS,
    ENCODER,
    LISTENING,
    POSITIONS,
    UnitSettings,
)
from espnet_speechgpt.tokenizer.encoder import Encoder, load_encoder, opened_encoder, save_truncated
from espnet_speechgpt.tokenizer.framing import FRAME_SHIFT, SAMPLE_RATE
from espnet_speechgpt.tokenizer.interface import Corpora, SpeechTokenizer
from espnet_speechgpt.tokenizer.layer_check import layers_that_fit

CHECKED_CLIPS, CHECKED_SECONDS = 8, 10  # that given centroids are tried on
POSITION_WINDOWS = 40  # so a position's mean adds a fortieth to the variance
log = logging.getLogger(__name__)


class KMeansTokenizer(SpeechTokenizer):
    sample_rate, frame_rate = SAMPLE_RATE, SAMPLE_RATE / FRAME_SHIFT

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(folder, device, dtype)
        book, tables = self.codebook, read_weights(folder / CENTROIDS)
        options = book.normalize, device, dtype, book.min_frames

        def load(*layers: int) -> Encoder:
            encoder = load_encoder(folder / ENCODER, *options, sorted(set(layers)))
            means = [tables.get(f"{POSITIONS}{layer}") for layer in sorted(set(layers))]
            if known := [each for each in means if each is not None]:
                blocks = [0 * known[0] if each is None else each for each in means]
                encoder.position_means = torch.cat(blocks, 1).to(device, torch.float32)
            return encoder

        self._load, self._encoder = load, load(book.layer, book.listening_layer or book.layer)
        self._centroids = tables["centroids"].to(device, torch.float32)
        self._levels = [level.to(device, torch.float32) for level in tables.get(LISTENING, [])]

    def drop_listening(self) -> None:
        super().drop_listening()
        self._encoder, self._levels = self._load(self.codebook.layer), []

    def frame_units(self, samples: np.ndarray) -> torch.Tensor:
        return torch.cat(list(map(self._quantized, self._encoder.features(samples))))

    def _quantized(self, features: torch.Tensor) -> torch.Tensor:
        width = self._centroids.shape[1]
        streams, left = [_nearest(features[:, :width], self._centroids)], features[:, -width:]
        for centroids in self._levels:
            streams.append(_nearest(left, centroids))
            left = left - centroids[streams[-1]]
        return torch.stack(streams, 1)

    @classmethod
    def learn(
        cls, corpora: Corpora, settings: UnitSettings, folder: Path, device: torch.device
    ) -> bool:
        """Run k-means, or with `settings.centroids` only check those against the corpora."""
        with opened_encoder(settings.encoder, folder) as (source, wanted):
            normalize = wanted if settings.normalize is None else settings.normalize
            with atomic_folder(folder / ENCODER) as encoder:
                if settings.pin_encoder:
                    pin(source, encoder)
                else:
                    save_truncated(source, (settings.listening or settings).layer, encoder)
            centroids = _given(settings, source, corpora, normalize) if settings.centroids else None
        tables = read_position_means(settings.centroids) if settings.centroids else {}
        if centroids is None:
            frames = _frames(corpora, settings, folder, normalize, device, tables)
            centroids = _cluster(frames, settings)
        save_file(tables | {"centroids": centroids}, folder / CENTROIDS)
        return normalize

    @classmethod
    def learn_listening(
        cls, corpora: Corpora, settings: UnitSettings, folder: Path, device: torch.device
    ) -> None:
        listening = settings.listening
        assert listening
        own = settings.model_copy(update=listening.model_dump(exclude={"levels"}))
        tables = load_file(folder / CENTROIDS)
        left, levels = _frames(corpora, own, folder, bool(own.normalize), device, tables), []
        for _ in range(listening.levels):
            levels.append(_cluster(left, own))
            left -= levels[-1][_nearest(*map(torch.from_numpy, (left, levels[-1]))).numpy()]
        tables[LISTENING] = np.stack(levels)
        # Half the bytes, as such a model's own parts are only a few MB in all.
        save_file(
            {name: each.astype(np.float16) for name, each in tables.items()}, folder / CENTROIDS
        )


def _nearest(features: torch.Tensor, centroids: torch.Tensor) -> torch.Tensor:
    """|x - c|² less |x|², which is the same for each centroid."""
    return torch.addmm(centroids.square().sum(1), features, centroids.T, alpha=-2).argmin(1)


def _frames(
    corpora: Corpora,
    settings: UnitSettings,
    folder: Path,
    normalize: bool,
    device: torch.device,
    tables: dict[str, np.ndarray],
) -> np.ndarray:
    """The frames for k-means. If they carry positions, their means go, and are put in `tables`."""
    options = normalize, device, pick_dtype(settings.precision, device), settings.min_frames
    encoder = load_encoder(folder / ENCODER, *options, [settings.layer])
    log.info("%sencoding %d frames of layer %d", PROGRESS, settings.max_frames, settings.layer)
    if encoder.positions:  # or the units would say more of where a frame is than of its sound
        if (name := f"{POSITIONS}{settings.layer}") not in tables:
            clips = _clips(corpora, settings, POSITION_WINDOWS * encoder.positions)
            tables[name] = encoder.mean_by_position(_endless(clips), POSITION_WINDOWS).numpy()
        encoder.position_means = torch.from_numpy(tables[name]).to(device)
    return sample_frames(corpora, encoder, settings)


def _endless(clips: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The clips over and over, each from a random point, so that no position gets their starts."""
    rng = np.random.default_rng(0)
    return (np.roll(clip, rng.integers(len(clip))) for clip in cycle(clips))


def _given(settings: UnitSettings, encoder: str, corpora: Corpora, normalize: bool) -> np.ndarray:
    assert settings.centroids
    shape = settings.num_units, read_config(encoder).hidden_size
    if (centroids := read_centroids(settings.centroids)).shape != shape:
        raise ValueError(
            f"{settings.centroids} holds {centroids.shape} centroids, "
            f"where num_units and the encoder need {shape}"
        )
    utterances = islice((utterance for corpus, _ in corpora for utterance in corpus), CHECKED_CLIPS)
    clips = [utterance.samples()[: CHECKED_SECONDS * SAMPLE_RATE] for utterance in utterances]
    if means := read_position_means(settings.centroids):  # the file itself names its layers
        if f"{POSITIONS}{settings.layer}" not in means:
            raise ValueError(f"{settings.centroids} was not learned on layer {settings.layer}")
    elif settings.layer not in (fitting := layers_that_fit(encoder, centroids, clips, normalize)):
        instead = f"layer {' or '.join(map(str, fitting))}" if fitting else "none of its layers"
        raise ValueError(
            f"{settings.centroids} was not learned on layer {settings.layer} of "
            f"{settings.encoder}: it fits {instead}"
        )
    return centroids


def _cluster(frames: np.ndarray, settings: UnitSettings) -> np.ndarray:
    if len(frames) < settings.num_units:
        raise ValueError(
            f"can't learn {settings.num_units} units from {len(frames)} frames: "
            "lower num_units, raise max_frames, or add audio"
        )
    from sklearn.cluster import MiniBatchKMeans  # a second that inference needn't wait

    log.info("%sclustering %d frames into %d units", PROGRESS, len(frames), settings.num_units)
    kmeans = MiniBatchKMeans(
        settings.num_units,
        batch_size=4096,
        max_no_improvement=50,
        compute_labels=False,
        random_state=settings.seed,
    )
    return kmeans.fit(frames).cluster_centers_


def _clips(corpora: Corpora, settings: UnitSettings, budget: int) -> Iterator[np.ndarray]:
    """Utterances drawn from all the corpora, with about `budget` frames in all."""
    mixture = Mixture([corpus.size for corpus, _ in corpora], [weight for _, weight in corpora])
    seconds = sum(corpus.seconds * weight for corpus, weight in corpora)
    frames_each = seconds * SAMPLE_RATE / FRAME_SHIFT / len(mixture)
    count = min(len(mixture), int(budget / frames_each) + 1)
    rng = np.random.default_rng(settings.seed)
    chosen = sorted(map(mixture.locate, rng.choice(len(mixture), count, replace=False).tolist()))
    utterances = dict.fromkeys(chosen)
    for part, (corpus, _) in enumerate(corpora):
        utterances |= {(part, n): u for n, u in enumerate(corpus) if (part, n) in utterances}
    # In a random order, so that the budget doesn't cut off the last speakers.
    for index in tracked(rng.permutation(count), "utterance", count, 1, 1):
        utterance = utterances[chosen[index]]
        assert utterance
        samples = utterance.samples()
        if (copies := settings.varied_copies) and rng.integers(1 + copies):
            samples = varied(samples, rng)
        yield samples


def sample_frames(corpora: Corpora, encoder: Encoder, settings: UnitSettings) -> np.ndarray:
    """Encode utterances drawn from all the corpora, until they give about `max_frames`."""
    budget, frames, filled = settings.max_frames, None, 0
    for samples in _clips(corpora, settings, budget):
        for chunk in encoder.features(samples):
            if frames is None:
                frames = np.empty((budget, chunk.shape[1]), np.float32)  # paged in as it fills
            taken = min(len(chunk), budget - filled)
            frames[filled : filled + taken] = chunk[:taken].cpu().numpy()
            filled += taken
    assert frames is not None
    return frames[:filled]
