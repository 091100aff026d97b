"""Weight matrices stored as panels, and products with them."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange

from espnet_speechgpt.backends.kernels import tile
from espnet_speechgpt.backends.kernels.basics import inner, kernel, to_bfloat16
from espnet_speechgpt.backends.kernels.tile import PAIRS, PANEL, ROWS, add_product

KINDS = {
    "float32": tile.FLOAT32,
    "bfloat16": PAIRS if tile.HAS_PAIRS else tile.BFLOAT16,
    "int8": tile.INT8,
}
_BLOCK = 16 * ROWS  # rows that stay in the cache while the panels pass


class Matrices(NamedTuple):
    """A linear layer's weights for each transformer layer, packed as panels."""

    kind: int
    panels: np.ndarray  # (layers, panels, bytes)
    scales: np.ndarray  # (layers, outputs)
    biases: np.ndarray


def empty_matrices(precision: str, layers: int, outputs: int, inputs: int) -> Matrices:
    panels = math.ceil(outputs / PANEL)
    shape = layers, panels, PANEL * inputs * getattr(torch, precision).itemsize
    memory = np.empty(math.prod(shape) + 64, np.uint8)
    start = -memory.ctypes.data % 64  # a vector across two cache lines takes two loads
    scales = np.ones((layers, panels * PANEL), np.float32)
    return Matrices(
        KINDS[precision], memory[start:][: math.prod(shape)].reshape(shape), scales, 0 * scales
    )


def store(matrices: Matrices, layer: int, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
    """Pack one layer's (outputs, inputs) weight. In int8, each output has its own scale."""
    outputs = len(weight)
    if bias is not None:
        matrices.biases[layer, :outputs] = bias.float().numpy()
    if matrices.kind == tile.INT8:
        scales = (weight.float().abs().amax(1) / 127).clamp(min=1e-30)
        matrices.scales[layer, :outputs] = scales.numpy()
        weight = (weight / scales[:, None]).round().to(torch.int8)
    else:
        weight = weight.to(torch.float32 if matrices.kind == tile.FLOAT32 else torch.bfloat16)
    if matrices.kind == PAIRS:
        weight = weight.contiguous().view(torch.int32)
    panels = F.pad(weight, (0, 0, 0, -outputs % PANEL)).unflatten(0, (-1, PANEL)).mT
    torch.from_numpy(matrices.panels[layer]).view(weight.dtype).view(panels.shape).copy_(panels)


@kernel
def multiply(x: np.ndarray, matrices: Matrices, layer: int) -> np.ndarray:
    """(rows, inputs) -> (rows, outputs), with the outputs rounded up to whole panels."""
    if matrices.kind == PAIRS:
        halves, values = np.empty(x.size, np.uint16), x.reshape(x.size)
        for index in range(x.size):
            halves[index] = to_bfloat16(values[index])
        x = halves.view(np.float32).reshape(len(x), -1)
    panels = matrices.panels[layer]
    out = np.empty((len(x), len(panels) * PANEL), np.float32)
    _multiply(x, matrices.kind, panels, matrices.scales[layer], matrices.biases[layer], out)
    return out


@inner(parallel=True)
def _multiply(
    x: np.ndarray,
    kind: int,
    panels: np.ndarray,
    scales: np.ndarray,
    biases: np.ndarray,
    out: np.ndarray,
) -> None:
    for task in prange(len(panels) * ((len(x) + _BLOCK - 1) // _BLOCK)):
        block, panel = divmod(np.int64(task), len(panels))
        _fill(x, kind, panels, scales, biases, out, block * _BLOCK, panel)


@inner
def _fill(
    x: np.ndarray,
    kind: int,
    panels: np.ndarray,
    scales: np.ndarray,
    biases: np.ndarray,
    out: np.ndarray,
    first: int,
    panel: int,
) -> None:
    sums = np.empty((ROWS, PANEL), np.float32)
    depth, left, weights = x.shape[1], panel * PANEL, panels[panel].ctypes.data
    scale, bias = scales[left : left + PANEL], biases[left : left + PANEL]
    for top in range(first, min(first + _BLOCK, len(x)), ROWS):
        rows = min(ROWS, len(x) - top)
        sums[:rows] = 0
        add_product(kind, rows, x[top].ctypes.data, depth, weights, depth, sums.ctypes.data, PANEL)
        for row in range(rows):
            target = out[top + row, left : left + PANEL]
            for column in range(PANEL):
                target[column] = sums[row, column] * scale[column] + bias[column]
