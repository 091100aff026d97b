"""A LLaMA-like LM's layers in one call. A row is a token of any stream, so one code serves
a prompt, a step and a batch, and gives each token the same bits in all three."""

from typing import NamedTuple

import numpy as np

from espnet_speechgpt.backends.kernels.attention import Heads, append_to_cache, attend
from espnet_speechgpt.backends.kernels.basics import inner, kernel, sigmoid, total
from espnet_speechgpt.backends.kernels.matrices import Matrices, multiply


class Layers(NamedTuple):
    heads: Heads
    qkv: Matrices  # the three projections as one
    out: Matrices
    gate_and_up: Matrices
    down: Matrices
    inner: int  # the width between those two
    norms: np.ndarray  # (2 * layers + 1, width): before attention, before the MLP, and at the end
    head_norms: np.ndarray  # (layers, 2, head width) for queries and keys; empty without them
    eps: float
    windows: np.ndarray  # for each layer
    frequencies: np.ndarray  # rotary
    rotary_scale: float


@kernel
def forward(x: np.ndarray, layers: Layers, caches: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(rows, width) embeddings, which it overwrites -> hidden states. `caches` has addresses."""
    heads, rows = layers.heads, len(x)
    turns = np.empty((rows, 2, len(layers.frequencies)), np.float32)
    for row in range(rows):
        for index, frequency in enumerate(layers.frequencies):
            angle = np.float32(positions[row]) * frequency
            turns[row, 0, index] = np.cos(angle) * layers.rotary_scale
            turns[row, 1, index] = np.sin(angle) * layers.rotary_scale
    normed = np.empty_like(x)
    attended = np.empty((rows, heads.queries * heads.width), np.float32)
    gated = np.empty((rows, layers.inner), np.float32)
    for layer in range(heads.layers):
        _normalize_rows(x, layers.norms[2 * layer], layers.eps, normed)
        qkv = multiply(normed, layers.qkv, layer)
        for row in range(rows):
            _rotate(qkv[row], heads, layers.head_norms[layer], layers.eps, turns[row])
            append_to_cache(qkv[row], heads, caches[row], positions[row], layer)
        attend(qkv, heads, caches, positions, layer, layers.windows[layer], attended)
        _add(x, multiply(attended, layers.out, layer))
        _normalize_rows(x, layers.norms[2 * layer + 1], layers.eps, normed)
        _gate(multiply(normed, layers.gate_and_up, layer), gated)
        _add(x, multiply(gated, layers.down, layer))
    _normalize_rows(x, layers.norms[-1], layers.eps, normed)
    return normed


@inner
def _normalize(x: np.ndarray, weight: np.ndarray, eps: float, out: np.ndarray) -> None:
    scale = np.float32(1 / np.sqrt(total(x, True) / len(x) + eps))
    for index in range(len(x)):
        out[index] = x[index] * scale * weight[index]


@inner
def _normalize_rows(x: np.ndarray, weight: np.ndarray, eps: float, out: np.ndarray) -> None:
    for row in range(len(x)):
        _normalize(x[row], weight, eps, out[row])


@inner
def _rotate(qkv: np.ndarray, heads: Heads, norms: np.ndarray, eps: float, turn: np.ndarray) -> None:
    half = heads.width // 2
    for head in range(heads.queries + heads.keys):
        vector = qkv[head * heads.width : (head + 1) * heads.width]
        if len(norms):
            _normalize(vector, norms[int(head >= heads.queries)], eps, vector)
        real, imaginary, cos, sin = vector[:half], vector[half:], turn[0], turn[1]
        for index in range(half):
            a, b = real[index], imaginary[index]
            real[index] = a * cos[index] - b * sin[index]
            imaginary[index] = b * cos[index] + a * sin[index]


@inner
def _gate(both: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        gate, up, target = both[row], both[row, out.shape[1] :], out[row]
        for index in range(len(target)):
            target[index] = gate[index] * sigmoid(gate[index]) * up[index]


@inner
def _add(x: np.ndarray, change: np.ndarray) -> None:
    for row in range(len(x)):
        target, source = x[row], change[row]
        for index in range(len(target)):
            target[index] += source[index]
