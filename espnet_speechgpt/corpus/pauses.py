"""Cutting recordings where the speaker pauses."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE

STEP = SAMPLE_RATE // 100  # loudness is measured every 10 ms
PAUSE_STEPS = 30  # over this many steps
PAUSE_LEVEL = 1e-3  # a pause has at most this share of the power of the loud parts
SILENCE = 3e-4  # -70 dBFS: no sample of any speech stays below it


def is_silent(samples: np.ndarray) -> bool:
    return bool(np.abs(samples).max() < SILENCE)


def _loudness(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The power around each step, and whether it is that of a pause."""
    frames = samples[: len(samples) // STEP * STEP].reshape(-1, STEP)
    power = np.convolve(np.einsum("ij,ij->i", frames, frames), np.ones(PAUSE_STEPS), "same")
    return power, power <= PAUSE_LEVEL * np.quantile(power, 0.95)


def trim_pauses(samples: np.ndarray) -> np.ndarray:
    """Without the pauses at its ends, but for about 0.15 s of each."""
    if len(samples) < PAUSE_STEPS * STEP or (quiet := _loudness(samples)[1]).all():
        return samples
    first, last = np.flatnonzero(~quiet)[[0, -1]]
    return samples[first * STEP : (last + 1) * STEP if quiet[-1] else None]


def split_audio(samples: np.ndarray, seconds: float) -> list[np.ndarray]:
    """Pieces of at most `seconds`: one if it fits, or else one for each stretch between pauses."""
    most = max(int(seconds * SAMPLE_RATE) // STEP, PAUSE_STEPS)
    steps = len(samples) // STEP
    if steps <= most:
        return [samples]
    power, quiet = _loudness(samples)
    edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    pauses = [(start + stop) // 2 for start, stop in edges if start > 0 and stop < steps]
    cuts = [0]
    for stop in [*pauses, steps]:
        while stop - cuts[-1] > most:  # no pause in time: take the quietest moment
            first, last = cuts[-1] + most // 4, min(cuts[-1] + most, stop - most // 4)
            cuts.append(first + int(power[first:last].argmin()))
        if stop == steps or min(stop - cuts[-1], steps - stop) >= PAUSE_STEPS // 4:
            cuts.append(stop)
    bounds = [*(cut * STEP for cut in cuts[:-1]), len(samples)]
    return [samples[start:stop] for start, stop in pairwise(bounds)]


def long_pieces(samples: np.ndarray, seconds: float) -> Iterator[np.ndarray]:
    """As `split_audio`, with neighbours joined for as long as they fit."""
    start = stop = 0
    for piece in split_audio(samples, seconds - STEP / SAMPLE_RATE):
        if stop > start and stop - start + len(piece) > seconds * SAMPLE_RATE:
            yield samples[start:stop]
            start = stop
        stop += len(piece)
    yield samples[start:stop]
