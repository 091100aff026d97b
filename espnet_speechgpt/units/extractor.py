"""Samples in, units and their durations out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from espnet_speechgpt.artefacts.weights import read_weights
from espnet_speechgpt.units.codebook import CENTROIDS, ENCODER, Codebook
from espnet_speechgpt.units.encoder import Encoder


class Units(NamedTuple):
    units: list[int]  # with repeats removed
    durations: list[int]  # how many 20 ms frames each one lasted


class UnitExtractor:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        codebook = Codebook.read(folder)
        codebook.verify(folder)
        self._encoder = Encoder(
            folder / ENCODER, codebook.normalize, device, dtype, codebook.min_frames
        )
        self._centroids = read_weights(folder / CENTROIDS)["centroids"].to(device)

    def __call__(self, samples: np.ndarray) -> Units:
        chunks = self._encoder.features(samples)
        nearest = torch.cat([torch.cdist(chunk, self._centroids).argmin(1) for chunk in chunks])
        units, durations = nearest.unique_consecutive(return_counts=True)
        return Units(units.tolist(), durations.tolist())
