"""Whether given centroids belong to the encoder's layer that they are said to.

All layers have one width, so those of any other would give units too, and the wrong ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.units.encoder import load_encoder

OFF_THE_PLANE = 0.02  # more than rounding the frames to 16 bits could do
CLEARLY_NEARER = 0.8  # of the error at the stated layer


@torch.no_grad()
def layers_that_fit(
    encoder: str, centroids: np.ndarray, clips: Sequence[np.ndarray], normalize: bool
) -> list[int]:
    """The layers that the centroids may have been learned on, as far as that can be told."""
    model, points = load_encoder(encoder, read_config(encoder)).eval(), torch.from_numpy(centroids)
    layers = list(range(model.config.num_hidden_layers + 1))
    if not model.config.do_stable_layer_norm:
        norms = [model.encoder.layer_norm, *(n.final_layer_norm for n in model.encoder.layers)]
        layers = [n for n in layers if _off_the_plane(points, norms[n]) < OFF_THE_PLANE]
    else:
        model.encoder.layer_norm = torch.nn.Identity()  # as `Encoder` runs it
    if len(layers) < 2 or not clips:
        return layers
    errors = _quantization_errors(model, points, clips, normalize)
    return [n for n in layers if CLEARLY_NEARER * errors[n] <= min(errors[n] for n in layers)]


def _off_the_plane(centroids: torch.Tensor, norm: Any) -> float:
    """A layer norm's outputs all lie in one plane, and so does any mean of them."""
    scaled = (centroids - norm.bias) / norm.weight
    return float((scaled.sum(1).abs() / (centroids / norm.weight).norm(dim=1)).median())


def _quantization_errors(
    model: Any, centroids: torch.Tensor, clips: Sequence[np.ndarray], normalize: bool
) -> list[float]:
    """For each layer, a frame's mean distance to its centroid, against its distance to 0."""
    states = []
    for audio in map(torch.from_numpy, clips):
        audio = F.layer_norm(audio, audio.shape) if normalize else audio
        states.append(torch.cat(model(audio[None], output_hidden_states=True).hidden_states))
    frames = torch.cat(states, 1)  # (layers, frames, width)
    return (torch.cdist(frames, centroids).amin(2) / frames.norm(dim=2)).mean(1).tolist()
