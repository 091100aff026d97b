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
_STORED = PANEL * math.ceil(128 / PANEL)  # outputs that are packed at once, within the cache


class Matrices(NamedTuple):
    """A linear layer's weights for each transformer layer, packed as panels."""

    kind: int
    panels: np.ndarray  # (layers, panels, bytes)
    scales: np.ndarray  # (layers, outputs)
    biases: np.ndarray
    levels: np.ndarray  # (layers,): in int8, the largest input for which no sum overflows


def empty_matrices(precision: str, layers: int, outputs: int, inputs: int) -> Matrices:
    panels = math.ceil(outputs / PANEL)
    shape = layers, panels, PANEL * inputs * getattr(torch, precision).itemsize
    memory = np.empty(math.prod(shape) + 64, np.uint8)
    start = -memory.ctypes.data % 64  # a vector across two cache lines takes two loads
    scales = np.ones((layers, panels * PANEL), np.float32)
    stored = memory[start:][: math.prod(shape)].reshape(shape)
    return Matrices(KINDS[precision], stored, scales, 0 * scales, np.ones(layers, np.float32))


def store(matrices: Matrices, layer: int, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
    """Pack one layer's (outputs, inputs) weight. In int8, each output has its own scale."""
    if bias is not None:
        matrices.biases[layer, : len(weight)] = bias.float().numpy()
    if matrices.kind == tile.INT8:
        matrices.levels[layer] = 2**15 - 1
    dtype = torch.float32 if matrices.kind in (tile.FLOAT32, tile.INT8) else torch.bfloat16
    for first in range(0, len(weight), _STORED):
        rows = weight[first : first + _STORED].to(dtype)
        if matrices.kind == tile.INT8:
            rows = _as_integers(rows, matrices, layer, first).view(torch.int16)
        elif matrices.kind == PAIRS:
            rows = rows.contiguous().view(torch.int32)
        panels = F.pad(rows, (0, 0, 0, -len(rows) % PANEL)).unflatten(0, (-1, PANEL)).mT
        place = torch.from_numpy(matrices.panels[layer, first // PANEL :][: len(panels)])
        place.view(rows.dtype).view(panels.shape).copy_(panels)


def _as_integers(rows: torch.Tensor, matrices: Matrices, layer: int, first: int) -> torch.Tensor:
    """Round the outputs from `first` on, and note their scales and the inputs that they allow."""
    scales = (rows.abs().amax(1) / 127).clamp(min=1e-30)
    matrices.scales[layer, first : first + len(rows)] = scales.numpy()
    rounded = (rows / scales[:, None]).round_()
    integers, largest = rounded.to(torch.int8).contiguous(), int(rounded.abs_().sum(1).max())
    matrices.levels[layer] = min(matrices.levels[layer], 2**31 // (largest + 1) - 1)
    return integers


@kernel
def multiply(x: np.ndarray, matrices: Matrices, layer: int) -> np.ndarray:
    """(rows, inputs) -> (rows, outputs), with the outputs rounded up to whole panels."""
    steps = np.ones(len(x), np.float32)  # what one unit of each row stands for
    if matrices.kind == tile.INT8:
        integers = np.empty(x.shape, np.int16)
        for row in range(len(x)):
            steps[row] = _quantize(x[row], matrices.levels[layer], integers[row])
        x = integers.view(np.float32)
    elif matrices.kind == PAIRS:
        halves, values = np.empty(x.size, np.uint16), x.reshape(x.size)
        for index in range(x.size):
            halves[index] = to_bfloat16(values[index])
        x = halves.view(np.float32).reshape(len(x), -1)
    panels = matrices.panels[layer]
    out = np.empty((len(x), len(panels) * PANEL), np.float32)
    _multiply(x, steps, matrices.kind, panels, matrices.scales[layer], matrices.biases[layer], out)
    return out


@inner
def _quantize(x: np.ndarray, levels: float, out: np.ndarray) -> np.float32:
    bits, largest = x.view(np.int32), np.int32(0)
    for index in range(len(bits)):  # as integers, since a maximum of floats isn't vector code
        largest = max(largest, np.int32(bits[index] & 0x7FFFFFFF))
    step = max(np.int32(largest).view(np.float32), np.float32(1e-20)) / levels
    for index in range(len(x)):
        out[index] = np.int32(np.rint(x[index] / step))
    return step


@inner(parallel=True)
def _multiply(
    x: np.ndarray,
    steps: np.ndarray,
    kind: int,
    panels: np.ndarray,
    scales: np.ndarray,
    biases: np.ndarray,
    out: np.ndarray,
) -> None:
    for task in prange(len(panels) * ((len(x) + _BLOCK - 1) // _BLOCK)):
        block, panel = divmod(np.int64(task), len(panels))
        _fill(x, steps, kind, panels, scales, biases, out, block * _BLOCK, panel)


@inner
def _fill(
    x: np.ndarray,
    steps: np.ndarray,
    kind: int,
    panels: np.ndarray,
    scales: np.ndarray,
    biases: np.ndarray,
    out: np.ndarray,
    first: int,
    panel: int,
) -> None:
    sums = np.empty((ROWS, PANEL), np.float32)
    integers = sums.view(np.int32)
    depth, left, weights = x.shape[1], panel * PANEL, panels[panel].ctypes.data
    scale, bias = scales[left : left + PANEL], biases[left : left + PANEL]
    for top in range(first, min(first + _BLOCK, len(x)), ROWS):
        rows = min(ROWS, len(x) - top)
        sums[:rows] = 0
        add_product(kind, rows, x[top].ctypes.data, depth, weights, depth, sums.ctypes.data, PANEL)
        for row in range(rows):
            target, step = out[top + row, left : left + PANEL], steps[top + row]
            for column in range(PANEL):
                total = (
                    np.float32(integers[row, column]) if kind == tile.INT8 else sums[row, column]
                )
                target[column] = total * step * scale[column] + bias[column]
