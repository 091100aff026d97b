"""The paper's tokenizer: each frame of an encoder's layer becomes its nearest k-means centroid."""

import logging
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from espnet_speechgpt.artefacts.atomic import atomic_folder
from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.artefacts.weights import read_weights
from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.corpus.augment import varied
from espnet_speechgpt.corpus.mixing import Mixture
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.tokenizer.centroids import read_centroids
from espnet_speechgpt.tokenizer.codebook import CENTROIDS, ENCODER, UnitSettings
from espnet_speechgpt.tokenizer.encoder import Encoder, load_encoder, opened_encoder, save_truncated
from espnet_speechgpt.tokenizer.framing import FRAME_SHIFT, SAMPLE_RATE
from espnet_speechgpt.tokenizer.interface import Corpora, SpeechTokenizer
from espnet_speechgpt.tokenizer.layer_check import layers_that_fit

CHECKED_CLIPS, CHECKED_SECONDS = 8, 10  # that given centroids are tried on
log = logging.getLogger(__name__)


class KMeansTokenizer(SpeechTokenizer):
    sample_rate, frame_rate = SAMPLE_RATE, SAMPLE_RATE / FRAME_SHIFT

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(folder, device, dtype)
        normalize, min_frames = self.codebook.normalize, self.codebook.min_frames
        self._encoder = load_encoder(folder / ENCODER, normalize, device, dtype, min_frames)
        self._centroids = read_weights(folder / CENTROIDS)["centroids"].to(device)

    def frame_units(self, samples: np.ndarray) -> torch.Tensor:
        chunks = self._encoder.features(samples)
        return torch.cat([torch.cdist(chunk, self._centroids).argmin(1) for chunk in chunks])

    @classmethod
    def learn(
        cls, corpora: Corpora, settings: UnitSettings, folder: Path, device: torch.device
    ) -> bool:
        """Run k-means, or with `settings.centroids` only check those against the corpora."""
        with opened_encoder(settings.encoder, folder) as (source, wanted):
            normalize = wanted if settings.normalize is None else settings.normalize
            with atomic_folder(folder / ENCODER) as partial:
                save_truncated(source, settings.layer, partial)
            centroids = _given(settings, source, corpora, normalize) if settings.centroids else None
        if centroids is None:
            dtype = pick_dtype(settings.precision, device)
            encoder = load_encoder(folder / ENCODER, normalize, device, dtype, settings.min_frames)
            centroids = _cluster(sample_frames(corpora, encoder, settings), settings)
        save_file({"centroids": centroids}, folder / CENTROIDS)
        return normalize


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
    if settings.layer not in (fitting := layers_that_fit(encoder, centroids, clips, normalize)):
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


def sample_frames(corpora: Corpora, encoder: Encoder, settings: UnitSettings) -> np.ndarray:
    """Encode utterances drawn from all the corpora, until they give about `max_frames`."""
    budget, copies = settings.max_frames, settings.varied_copies
    mixture = Mixture([corpus.size for corpus, _ in corpora], [weight for _, weight in corpora])
    seconds = sum(corpus.seconds * weight for corpus, weight in corpora)
    frames_each = seconds * SAMPLE_RATE / FRAME_SHIFT / len(mixture)
    count = min(len(mixture), int(budget / frames_each) + 1)
    rng = np.random.default_rng(settings.seed)
    chosen = sorted(map(mixture.locate, rng.choice(len(mixture), count, replace=False).tolist()))
    utterances = dict.fromkeys(chosen)
    for part, (corpus, _) in enumerate(corpora):
        utterances |= {(part, n): u for n, u in enumerate(corpus) if (part, n) in utterances}
    frames, filled = None, 0
    for index in rng.permutation(count):  # so that the budget doesn't cut off the last speakers
        utterance = utterances[chosen[index]]
        assert utterance
        samples = utterance.samples()
        if copies and rng.integers(1 + copies):
            samples = varied(samples, rng)
        for chunk in encoder.features(samples):
            if frames is None:
                frames = np.empty((budget, chunk.shape[1]), np.float32)  # paged in as it fills
            taken = min(len(chunk), budget - filled)
            frames[filled : filled + taken] = chunk[:taken].cpu().numpy()
            filled += taken
    assert frames is not None
    return frames[:filled]
