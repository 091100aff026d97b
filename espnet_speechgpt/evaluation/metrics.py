"""Scores as a ratio of two sums over a set's items, so that one bootstrap serves them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from espnet_speechgpt.corpus.words import split_words

RESAMPLES, CONFIDENCE = 1000, 0.95

type Parts = Sequence[tuple[float, float]]  # what each item adds above the line, and below it


def characters(text: str) -> list[str]:
    return list("".join(text.split()))


METRICS = {"wer": split_words, "cer": characters}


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
