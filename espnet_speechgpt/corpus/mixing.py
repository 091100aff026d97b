"""Several sets as one. A weight is how many times each of a set's utterances counts."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

type Mix = dict[str, float]  # the weight of each data directory


def parse_mix(text: str) -> Mix:
    """Read `big small:3`."""
    mix = {}
    for word in text.split():
        name, colon, weight = word.partition(":")
        try:
            value = float(weight) if colon else 1.0
        except ValueError:
            value = math.nan
        if not name or name in mix or not 0 < value < math.inf:
            raise ValueError(f"expected distinct NAME or NAME:WEIGHT words, above 0, not {word!r}")
        mix[name] = value
    return mix


def spread(size: int, count: int | None) -> list[int]:
    """At most `count` indices, evenly spaced."""
    count = size if count is None else min(count, size)
    return [n * size // count for n in range(count)]


class Mixture:
    """Numbers the items of all the sets, repeating or thinning each set by its weight."""

    def __init__(self, sizes: Sequence[int], weights: Sequence[float]) -> None:
        self._sizes = sizes
        self.counts = [math.ceil(size * w) for size, w in zip(sizes, weights, strict=True)]
        self._starts = list(accumulate(self.counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """Return (the set that holds item `index`, the item's number in it)."""
        part = bisect_right(self._starts, index) - 1
        return part, (index - self._starts[part]) * self._sizes[part] // self.counts[part]
