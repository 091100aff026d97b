"""Batches as a function of the seed and the step, so that a resumed run needs no saved order.

A step's items don't depend on the ranks, which only deal its micro-batches out among themselves.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np
import torch
from espnet2.iterators.abs_iter_factory import AbsIterFactory

from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.training.ranks import Ranks

type Batch = dict[str, torch.Tensor]


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: list[int]) -> Batch: ...


class MicroBatch(NamedTuple):
    batch: Batch  # with `seeds`, one for each item's own noise
    seed: int  # for dropout, so that no generator's state needs saving
    counts: bool  # false for a filler, which keeps a rank in step with those that have more work


@lru_cache(maxsize=2)
def _order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class _Batches(AbsIterFactory):
    def __init__(self, data: Dataset, micro_batch_size: int, seed: int, ranks: Ranks) -> None:
        self._data, self._micro_batch_size = data, micro_batch_size
        self._seed, self._ranks = seed, ranks

    def _own_share(self, indices: list[int], step: int) -> Iterator[MicroBatch]:
        groups = list(batched(range(len(indices)), self._micro_batch_size))
        rounds = math.ceil(len(groups) / self._ranks.size)
        for number in range(self._ranks.own, rounds * self._ranks.size, self._ranks.size):
            counts = number < len(groups)
            places = groups[number] if counts else (0,)
            batch = self._data.batch([indices[place] for place in places])
            batch["seeds"] = torch.tensor([_seed(self._seed, step, place, 1) for place in places])
            yield MicroBatch(batch, _seed(self._seed, step, number), counts)


class TrainBatches(_Batches):
    """`build_iter(step)` gives this rank's micro-batches of that step. Steps count from 1."""

    def __init__(
        self, data: Dataset, batch_size: int, micro_batch_size: int, seed: int, ranks: Ranks
    ) -> None:
        super().__init__(data, micro_batch_size, seed, ranks)
        self._batch_size = batch_size

    def indices(self, step: int) -> list[int]:
        size = len(self._data)
        places = range((step - 1) * self._batch_size, step * self._batch_size)
        return [int(_order(size, self._seed, place // size)[place % size]) for place in places]

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[MicroBatch]:
        return self._own_share(self.indices(epoch), epoch)


class ValidBatches(_Batches):
    """The same items every time: all of them, or an even sample of `most`."""

    def __init__(
        self, data: Dataset, most: int, micro_batch_size: int, seed: int, ranks: Ranks
    ) -> None:
        super().__init__(data, micro_batch_size, seed, ranks)
        self._indices = spread(len(data), most)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[MicroBatch]:
        return self._own_share(self._indices, 0)
