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
    return _bootstrapped([parts], lambda ratios: ratios[:, 0])


def difference(first: Parts, second: Parts) -> Score | None:
    """The second ratio less the first, in percent, by a bootstrap that keeps the items paired."""
    return _bootstrapped([first, second], lambda ratios: 100 * np.diff(ratios)[:, 0])


def _bootstrapped(
    runs: Sequence[Parts], statistic: Callable[[np.ndarray], np.ndarray]
) -> Score | None:
    """`statistic` takes (draws, runs) of ratios. Each draw takes the same items from every run."""
    table, rng = np.array(runs, float).reshape(len(runs), -1, 2), np.random.default_rng(0)
    if not table[..., 1].sum(1).all():
        return None
    size = table.shape[1]
    drawn = (table[:, rng.integers(size, size=size)].sum(1) for _ in range(RESAMPLES))
    sums = np.array([table.sum(1), *(each for each in drawn if each[:, 1].all())])
    values, tail = statistic(sums[..., 0] / sums[..., 1]), (1 - CONFIDENCE) / 2
    return Score(*map(float, [values[0], *np.quantile(values[1:], [tail, 1 - tail])]))
