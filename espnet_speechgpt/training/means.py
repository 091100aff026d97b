"""Weighted running means of a model's statistics."""

from collections import defaultdict
from typing import Any, Self

import torch

from espnet_speechgpt.training.ranks import Ranks


class Means:
    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)  # on the device, until they are read
        self._weights: dict[str, float] = defaultdict(float)

    def add(self, stats: dict[str, torch.Tensor], weight: float) -> None:
        """Add one batch's statistics. `count_x`, if present, weighs `x` in place of `weight`."""
        for name, value in stats.items():
            if not name.startswith("count_"):
                count = float(stats.get(f"count_{name}", weight))
                self._sums[name] += count * torch.as_tensor(value).detach().double()
                self._weights[name] += count

    def include(self, other: Self) -> None:
        for name in other._sums:
            self._sums[name] += other._sums[name]
            self._weights[name] += other._weights[name]

    def over(self, ranks: Ranks) -> "Means":
        everyone = Means()
        self._fetch()
        for means in ranks.gather(self):
            everyone.include(means)
        return everyone

    def values(self) -> dict[str, float]:
        self._fetch()
        return {name: self._sums[name] / self._weights[name] for name in sorted(self._sums)}

    def _fetch(self) -> None:
        self._sums.update({name: float(value) for name, value in self._sums.items()})

    def __str__(self) -> str:
        return "  ".join(f"{n.removeprefix('loss_')} {v:.3f}" for n, v in self.values().items())
