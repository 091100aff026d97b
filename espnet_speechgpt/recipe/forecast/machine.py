"""This machine's pace, from timing one feed-forward block of each shape that a recipe has."""

import time
from collections.abc import Callable
from functools import cache, cached_property

import torch
from torch import nn

from espnet_speechgpt.devices import autocast, pick_device, pick_dtype, prefers_int8

LARGEST = {"cpu": 1024, "cuda": 4096}  # rows and width, beyond which a product gets no quicker
STREAMED_BYTES = 1 << 28  # more than any cache holds


class Machine:
    def __init__(self, ngpu: int) -> None:
        self._device = pick_device("cuda" if ngpu else "cpu")
        self._dtype = pick_dtype("auto", self._device)
        self.bytes_a_weight, self.threads = self._dtype.itemsize, torch.get_num_threads()
        self.bytes_to_decode = 1 if prefers_int8(self._device) else self.bytes_a_weight
        self._pace = cache(self._pace_of)

    def products(self, weights: float, rows: float, width: int, trains: bool = False) -> float:
        """Seconds to put `rows` through layers of that width with so many weights in all."""
        largest = LARGEST[self._device.type]
        timed_rows = min(largest, 1 << max(1, int(rows)).bit_length() - 1)
        return weights * rows * self._pace(timed_rows, min(largest, width), trains)

    def reading(self, size: float) -> float:
        """Seconds to read `size` bytes of weights, as each step of decoding does."""
        return size / self._bandwidth

    @cached_property
    def _bandwidth(self) -> float:
        block = torch.ones(STREAMED_BYTES // 4, device=self._device)
        return STREAMED_BYTES / _least_seconds(lambda: block.sum().item())

    def _pace_of(self, rows: int, width: int, trains: bool) -> float:
        up, down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        block = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down).to(self._device)
        block.requires_grad_(trains).to(torch.float32 if trains else self._dtype)
        states = torch.randn(rows, width).to(up.weight).requires_grad_(trains)

        def run() -> float:
            with autocast(self._device, self._dtype):
                loss = (states + block(states)).mean()
            if trains:
                loss.backward()
            return loss.item()

        return _least_seconds(run) / (rows * 4 * width**2)


def _least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
