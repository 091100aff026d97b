"""Batches as a function of the seed and the step, so that a resumed run needs no saved order."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import batched
from typing import Protocol

import numpy as np
import torch
from espnet2.iterators.abs_iter_factory import AbsIterFactory

from espnet_speechgpt.corpus.mixing import spread

type Batch = dict[str, torch.Tensor]


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: list[int]) -> Batch: ...


@lru_cache(maxsize=2)
def _order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


class TrainBatches(AbsIterFactory):
    """`build_iter(step)` gives that step's micro-batches. Steps count from 1."""

    def __init__(self, data: Dataset, batch_size: int, micro_batch_size: int, seed: int) -> None:
        self._data, self._seed = data, seed
        self._batch_size, self._micro_batch_size = batch_size, micro_batch_size

    def indices(self, step: int) -> list[int]:
        size = len(self._data)
        places = range((step - 1) * self._batch_size, step * self._batch_size)
        return [int(_order(size, self._seed, place // size)[place % size]) for place in places]

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Batch]:
        groups = batched(self.indices(epoch), self._micro_batch_size)
        return (self._data.batch(list(group)) for group in groups)


class ValidBatches(AbsIterFactory):
    """The same items every time: all of them, or an even sample of `most`."""

    def __init__(self, data: Dataset, micro_batch_size: int, most: int) -> None:
        self._data, self._micro_batch_size = data, micro_batch_size
        self._indices = spread(len(data), most)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Batch]:
        groups = batched(self._indices, self._micro_batch_size)
        return (self._data.batch(list(group)) for group in groups)
