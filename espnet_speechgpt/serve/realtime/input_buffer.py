"""The audio that a client has sent and that is not yet an item."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.voice import STEP, LiveDetector

_AT_ONCE = 32 * STEP


class InputBuffer:
    def __init__(self) -> None:
        self._steps: deque[np.ndarray] = deque()
        self._rest = np.zeros(0, np.float32)  # less than a step
        self._detector = LiveDetector()
        self._received = 0  # samples in all the session's steps

    def __len__(self) -> int:
        return len(self._steps) * STEP + len(self._rest)

    @property
    def start_ms(self) -> int:
        """Where it starts in all the session's audio."""
        return (self._received - len(self._steps) * STEP) * 1000 // SAMPLE_RATE

    @property
    def end_ms(self) -> int:
        return self._received * 1000 // SAMPLE_RATE

    async def add(self, samples: np.ndarray, detect: bool) -> AsyncIterator[tuple[float, float]]:
        """Add a step at a time. If asked to `detect`, yield (how likely a voice is, its RMS)."""
        samples = np.concatenate([self._rest, samples])
        whole, self._rest = len(samples) // STEP * STEP, self._rest[:0]
        for start in range(0, whole, _AT_ONCE):
            steps = samples[start : min(whole, start + _AT_ONCE)].reshape(-1, STEP).copy()
            heard = await asyncio.wrap_future(self._detector.submit(steps)) if detect else None
            for number, step in enumerate(steps):
                self._steps.append(step)
                self._received += STEP
                if heard is not None:
                    yield float(heard[number]), float(step.std())
        self._rest = samples[whole:].copy()

    def samples(self) -> np.ndarray:
        return np.concatenate([*self._steps, self._rest])

    def keep_last(self, steps: int) -> None:
        while len(self._steps) > steps:
            self._steps.popleft()

    def clear(self) -> None:
        self._received += len(self._rest)
        self._steps.clear()
        self._rest = self._rest[:0]
