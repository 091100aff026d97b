"""Attention over each stream's own cache.

A cache is blocks of `PANEL` positions: (blocks, layers, key heads, 2, values). A block's keys are
one panel, and its values one for each `PANEL` of the head's width.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import carray, prange

from espnet_speechgpt.backends.kernels.basics import exp, inner, pointer, to_bfloat16, total
from espnet_speechgpt.backends.kernels.tile import FLOAT32, PANEL, ROWS, add_product


class Heads(NamedTuple):
    layers: int
    queries: int  # heads
    keys: int
    width: int  # of one
    kind: int  # of the cache: `FLOAT32` or `BFLOAT16`


def empty_cache(heads: Heads, positions: int) -> np.ndarray:
    values = math.ceil(heads.width / PANEL) * PANEL * PANEL
    shape = math.ceil(positions / PANEL), heads.layers, heads.keys, 2, values
    return np.zeros(shape, np.float32 if heads.kind == FLOAT32 else np.uint16)


@inner
def _keys_at(heads: Heads, cache: int, block: int, layer: int, head: int) -> tuple[int, int]:
    """Return (the address of a block's keys, the bytes from there to its values)."""
    size = (heads.width + PANEL - 1) // PANEL * PANEL * PANEL * (4 if heads.kind == FLOAT32 else 2)
    return cache + ((block * heads.layers + layer) * heads.keys + head) * 2 * size, size


@inner
def append_to_cache(qkv: np.ndarray, heads: Heads, cache: int, position: int, layer: int) -> None:
    """Put one row's keys and values into its cache."""
    block, place = divmod(position, PANEL)
    for head in range(heads.keys):
        address, size = _keys_at(heads, cache, block, layer, head)
        floats = carray(pointer(address), (2, size // 4), np.float32)
        halves = carray(pointer(address), (2, size // 2), np.uint16)
        for index in range(heads.width):
            key = qkv[(heads.queries + head) * heads.width + index]
            value = qkv[(heads.queries + heads.keys + head) * heads.width + index]
            of_key = index * PANEL + place
            of_value = (index // PANEL * PANEL + place) * PANEL + index % PANEL
            if heads.kind == FLOAT32:
                floats[0, of_key], floats[1, of_value] = key, value
            else:
                halves[0, of_key], halves[1, of_value] = to_bfloat16(key), to_bfloat16(value)


@inner(parallel=True)
def attend(
    qkv: np.ndarray,
    heads: Heads,
    caches: np.ndarray,
    positions: np.ndarray,
    layer: int,
    window: int,
    out: np.ndarray,
) -> None:
    """Causal attention of each row over the last `window` positions of its cache."""
    layers, queries, keys, width, kind = heads  # a parallel loop can't take a tuple
    for task in prange(keys * len(qkv)):
        head, row = divmod(np.int64(task), len(qkv))
        same, end = Heads(layers, queries, keys, width, kind), positions[row] + 1
        _attend(qkv[row], same, caches[row], layer, head, max(0, end - window), end, out[row])


@inner
def _attend(
    qkv: np.ndarray,
    heads: Heads,
    cache: int,
    layer: int,
    head: int,
    start: int,
    end: int,
    out: np.ndarray,
) -> None:
    """Attention for the query heads that share one key head."""
    group, width, kind = heads.queries // heads.keys, heads.width, heads.kind
    parts, blocks = (width + PANEL - 1) // PANEL, (end + PANEL - 1) // PANEL
    for first in range(head * group, (head + 1) * group, ROWS):
        rows = min(ROWS, (head + 1) * group - first)
        scores = np.zeros((rows, blocks * PANEL), np.float32)
        output, totals = np.zeros((rows, parts * PANEL), np.float32), np.empty(rows, np.float32)
        queries = qkv[first * width :].ctypes.data
        for block in range(start // PANEL, blocks):
            keys = _keys_at(heads, cache, block, layer, head)[0]
            target = scores[0, block * PANEL :].ctypes.data
            add_product(kind, rows, queries, width, keys, width, target, blocks * PANEL)
        for row in range(rows):
            scores[row, :start] = 0
            totals[row] = _exponentiate(scores[row, start:end], np.float32(width**-0.5))
        for block in range(start // PANEL, blocks):
            keys, size = _keys_at(heads, cache, block, layer, head)
            weights, depth = scores[0, block * PANEL :].ctypes.data, min(PANEL, end - block * PANEL)
            for part in range(parts):
                values, into = keys + size + part * size // parts, output[0, part * PANEL :]
                step = blocks * PANEL
                add_product(
                    kind, rows, weights, step, values, depth, into.ctypes.data, parts * PANEL
                )
        for row in range(rows):
            for index in range(width):
                out[(first + row) * width + index] = output[row, index] / totals[row]


@inner
def _exponentiate(scores: np.ndarray, scale: float) -> float:
    """Replace scores by a softmax's numerators, and return its denominator."""
    # As integers in the floats' order, since a maximum of floats isn't made into vector code.
    bits, top = scores.view(np.int32), np.int32(-(2**31))
    for index in range(len(bits)):
        top = max(top, np.int32(bits[index] ^ ((bits[index] >> 31) & 0x7FFFFFFF)))
    highest = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)
    for index in range(len(scores)):
        scores[index] = exp((scores[index] - highest) * scale)
    return total(scores, False)
