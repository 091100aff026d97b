"""Centroids: reading those that were learned elsewhere, and making embeddings of them."""

from pathlib import Path

import numpy as np
import torch

from espnet_speechgpt.artefacts.pickles import read_joblib
from espnet_speechgpt.artefacts.weights import read_weights
from espnet_speechgpt.tokenizer.codebook import LISTENING, POSITIONS


def read_centroids(path: Path) -> np.ndarray:
    """(units, width), from `.npy`, `.safetensors`, or joblib's dump of a scikit-learn k-means."""
    if path.suffix.lower() == ".npy":
        arrays = [np.load(path, allow_pickle=False)]
    elif path.suffix.lower() == ".safetensors":
        tables = read_weights(path)
        own = (name for name in tables if name != LISTENING and not name.startswith(POSITIONS))
        arrays = [tables[name].float().numpy() for name in own]
    else:
        arrays = [read_joblib(path).get("cluster_centers_")]
    if [getattr(array, "ndim", 0) for array in arrays] != [2] or not np.isfinite(arrays[0]).all():
        raise ValueError(f"{path} must hold one table of centroids, as an array or by joblib.dump")
    return np.array(arrays[0], np.float32, order="C")


def read_position_means(path: Path) -> dict[str, np.ndarray]:
    """The tables of position means that lie beside a file's centroids, by name."""
    tables = read_weights(path) if path.suffix.lower() == ".safetensors" else {}
    return {n: table.float().numpy() for n, table in tables.items() if n.startswith(POSITIONS)}


def as_embeddings(path: Path, width: int, generator: torch.Generator | None = None) -> torch.Tensor:
    """(units, width), of unit variance. Units that sound alike get like rows, so that what a model
    learns of one holds for its neighbours."""
    centroids = torch.from_numpy(read_centroids(path))
    directions = torch.nn.functional.normalize(centroids - centroids.mean(0))
    main = directions @ torch.linalg.svd(directions, full_matrices=False).Vh[:width].T
    # A random rotation gives each dimension a like share.
    rows = main @ torch.linalg.qr(torch.randn(width, main.shape[1], generator=generator)).Q.T
    return rows / rows.std().clamp(min=1e-6)


def side_by_side(path: Path) -> torch.Tensor:
    """A codebook's centroids as (all its units, features), in which each layer has its own columns.

    A frame's rows add up to about its features, centred and of unit variance.
    """
    tables, blocks = read_weights(path), []
    for levels in (
        tables["centroids"][None],
        *([tables[LISTENING]] if LISTENING in tables else []),
    ):
        levels = levels.float()
        levels[0] -= levels[0].mean(0)
        blocks.append(
            levels.flatten(0, 1) / levels.square().mean((1, 2)).sum().sqrt().clamp(min=1e-6)
        )
    return torch.block_diag(*blocks)
