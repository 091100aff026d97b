"""Whether given centroids belong to the encoder's layer that they are said to.

All layers have one width, so those of any other would give units too, and the wrong ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from espnet_speechgpt.tokenizer.encoder import FAMILIES, load_model

OFF_THE_PLANE = 0.02  # more than rounding the frames to 16 bits could do
CLEARLY_NEARER = 0.8  # of the error at the stated layer


@torch.no_grad()
def layers_that_fit(
    encoder: str, centroids: np.ndarray, clips: Sequence[np.ndarray], normalize: bool
) -> list[int]:
    """The layers that the centroids may have been learned on, as far as that can be told."""
    model, points = load_model(encoder), torch.from_numpy(centroids)
    layers = list(range(model.config.num_hidden_layers + 1))
    if not getattr(model.config, "do_stable_layer_norm", True):
        norms = [model.encoder.layer_norm, *(n.final_layer_norm for n in model.encoder.layers)]
        layers = [n for n in layers if _off_the_plane(points, norms[n]) < OFF_THE_PLANE]
    if len(layers) < 2 or not clips:
        return layers
    errors = _quantization_errors(model, points, clips, normalize)
    return [n for n in layers if CLEARLY_NEARER * errors[n] <= min(errors[n] for n in layers)]


def _off_the_plane(centroids: torch.Tensor, norm: Any) -> float:
    """The centroids' distance from the plane in which all of a layer norm's outputs lie."""
    scaled = (centroids - norm.bias) / norm.weight
    return float((scaled.sum(1).abs() / (centroids / norm.weight).norm(dim=1)).median())


def _quantization_errors(
    model: Any, centroids: torch.Tensor, clips: Sequence[np.ndarray], normalize: bool
) -> list[float]:
    """For each layer, a frame's mean distance to its centroid, against its distance to 0."""
    encoder = FAMILIES[model.config.model_type](model, normalize, torch.float32, 0)
    inputs, states = list[torch.Tensor](), []
    for layer in getattr(model, "encoder", model).layers:
        layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0][0]))
    for clip in clips:
        for last in encoder.features(clip):
            states.append(torch.stack([*(each[: len(last)] for each in inputs), last]))
            inputs.clear()
    frames = torch.cat(states, 1)  # (layers, frames, width)
    return (torch.cdist(frames, centroids).amin(2) / frames.norm(dim=2)).mean(1).tolist()
