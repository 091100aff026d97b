"""Centroids that were learned elsewhere."""

from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.pickles import read_joblib
from espnet_speechgpt.artefacts.weights import read_weights


def read_centroids(path: Path) -> np.ndarray:
    """(units, width), from `.npy`, `.safetensors`, or joblib's dump of a scikit-learn k-means."""
    if path.suffix.lower() == ".npy":
        arrays = [np.load(path, allow_pickle=False)]
    elif path.suffix.lower() == ".safetensors":
        arrays = [tensor.float().numpy() for tensor in read_weights(path).values()]
    else:
        arrays = [read_joblib(path).get("cluster_centers_")]
    if [getattr(array, "ndim", 0) for array in arrays] != [2] or not np.isfinite(arrays[0]).all():
        raise ValueError(f"{path} must hold one table of centroids, as an array or by joblib.dump")
    return np.array(arrays[0], np.float32, order="C")
