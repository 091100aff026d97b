"""Speculative decoding without a draft model: guessed tokens ride along with the one that is sure.

A CPU's step is spent reading the weights, so a few more tokens are nearly free, and each right
guess spares a step. The LM's outputs are those that it would give one token at a time.
"""

from collections import deque
from collections.abc import Callable, Sequence

from espnet_speechgpt.backends.interface import KVCache
from espnet_speechgpt.engine.scheduler import ALL_LOGITS, Head, Output, Pass, Scheduler, Subjob

LONGEST_MATCH = 3  # tokens


class Speculation:
    """One sequence that grows a token at a time."""

    def __init__(self, scheduler: Scheduler, cache: KVCache, head: Head = ALL_LOGITS) -> None:
        self._scheduler, self._cache, self._head = scheduler, cache, head
        self._guessed = deque[tuple[int, Output]]()

    def append(self, token: int, guess: Callable[[], Sequence[int]]) -> Subjob[Output]:
        """The LM's output after `token`. `guess` gives the tokens that may follow it."""
        if not (self._guessed and self._guessed[0][0] == token):
            spare = self._scheduler.spare_rows
            ids = [token, *(guess()[:spare] if spare else ())]
            (states,), logits, top = yield Pass([self.settled()], [ids], None, self._head, len(ids))
            for row, id in enumerate(ids):
                own = slice(row, row + 1)
                output = Output([states[own]], logits[own], top if top is None else top[own])
                self._guessed.append((id, output))
        return self._guessed.popleft()[1]

    def settled(self) -> KVCache:
        """Its cache, without the guesses."""
        if self._guessed:
            self._cache.crop(self._cache.length - len(self._guessed))
            self._guessed.clear()
        return self._cache


def look_up(ids: list[int], count: int = 8) -> list[int]:
    """What followed the last tokens the last time: an answer repeats much of its question."""
    earlier = [n for n in reversed(range(len(ids) - 1)) if ids[n] == ids[-1]]
    for size in range(LONGEST_MATCH, 0, -1):
        for end in earlier:
            if ids[max(0, end + 1 - size) : end + 1] == ids[-size:]:
                return ids[end + 1 :][:count]
    return []
