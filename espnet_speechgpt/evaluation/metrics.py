"""Scores as a ratio of two sums over a set's items, so that one bootstrap serves them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

RESAMPLES, CONFIDENCE = 1000, 0.95

type Parts = Sequence[tuple[float, float]]  # what each item adds above the line, and below it


class Score(NamedTuple):
    value: float
    low: float
    high: float


def edits(reference: str, hypothesis: str, split: Callable[[str], list[str]]) -> tuple[int, int]:
    wanted = split(reference)
    return Levenshtein.distance(wanted, split(hypothesis)), len(wanted)


def ratio(parts: Parts) -> Score | None:
    """The ratio of the two sums, with its bootstrap interval. None if the lower sum is 0."""
    table, rng = np.array(parts, float).reshape(-1, 2), np.random.default_rng(0)
    above, below = table.sum(0)
    if not below:
        return None
    draws = (table[rng.integers(len(table), size=len(table))] for _ in range(RESAMPLES))
    sums = np.array([draw.sum(0) for draw in draws])
    sums = sums[sums[:, 1] > 0]
    tail = (1 - CONFIDENCE) / 2
    return Score(above / below, *np.quantile(sums[:, 0] / sums[:, 1], [tail, 1 - tail]))


def difference(first: Parts, second: Parts) -> Score | None:
    """The second ratio less the first, in percent, by a bootstrap that keeps the items paired."""
    table, rng = np.array([first, second], float).reshape(2, -1, 2), np.random.default_rng(0)
    if not table[..., 1].sum(1).all():
        return None
    size = table.shape[1]
    draws = [table, *(table[:, rng.integers(size, size=size)] for _ in range(RESAMPLES))]
    sums = np.array([sum for draw in draws if (sum := draw.sum(1))[:, 1].all()])
    changes, tail = 100 * np.diff(sums[..., 0] / sums[..., 1])[:, 0], (1 - CONFIDENCE) / 2
    return Score(*map(float, [changes[0], *np.quantile(changes[1:], [tail, 1 - tail])]))
