"""Learning a codebook from a sample of the corpus."""

import logging
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from sklearn.cluster import MiniBatchKMeans

from espnet_speechgpt.corpus.audio import FRAME_SHIFT, SAMPLE_RATE
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.units.codebook import CENTROIDS, ENCODER, Codebook, UnitSettings
from espnet_speechgpt.units.encoder import Encoder, save_truncated, wants_normalized_audio

log = logging.getLogger(__name__)


def learn_codebook(
    corpus: FormattedSet, settings: UnitSettings, folder: Path, device: torch.device
) -> None:
    save_truncated(settings.encoder, settings.layer, folder / ENCODER)
    normalize = settings.normalize
    if normalize is None:
        normalize = wants_normalized_audio(settings.encoder)
    encoder = Encoder(folder / ENCODER, normalize, device, pick_dtype(settings.precision, device))
    frames = sample_frames(corpus, encoder, settings.max_frames, settings.seed)
    if len(frames) < settings.num_units:
        raise ValueError(
            f"can't learn {settings.num_units} units from {len(frames)} frames: "
            "lower num_units, raise max_frames, or add audio"
        )
    log.info("clustering %d frames into %d units", len(frames), settings.num_units)
    kmeans = MiniBatchKMeans(
        settings.num_units,
        batch_size=4096,
        max_no_improvement=50,
        compute_labels=False,
        random_state=settings.seed,
    ).fit(frames)
    save_file({"centroids": kmeans.cluster_centers_}, folder / CENTROIDS)
    Codebook.describe(folder, settings.num_units, settings.layer, normalize).write(folder)


def sample_frames(corpus: FormattedSet, encoder: Encoder, budget: int, seed: int) -> np.ndarray:
    """Encode utterances drawn from the whole corpus, until they give about `budget` frames."""
    frames_each = corpus.seconds * SAMPLE_RATE / FRAME_SHIFT / corpus.size
    count = min(corpus.size, int(budget / frames_each) + 1)
    rng = np.random.default_rng(seed)
    chosen = set(rng.choice(corpus.size, count, replace=False).tolist())
    utterances = [utterance for index, utterance in enumerate(corpus) if index in chosen]
    frames, filled = None, 0
    for index in rng.permutation(count):  # so that the budget doesn't cut off the last speakers
        for chunk in encoder.features(utterances[index].samples()):
            if frames is None:
                frames = np.empty((budget, chunk.shape[1]), np.float32)  # paged in as it fills
            taken = min(len(chunk), budget - filled)
            frames[filled : filled + taken] = chunk[:taken].cpu().numpy()
            filled += taken
    assert frames is not None
    return frames[:filled]
