"""Which piece of its text each unit says, by an HMM with one state for each piece.

On a small corpus, attention alone doesn't learn to keep its place in a new sentence. With the
places marked in its targets, the decoder is told which piece it is saying.
"""

from collections.abc import Sequence

import numpy as np

ROUNDS = 8
MOVES = np.array([0.6, 0.37, 0.03])  # the chances to stay on a piece, take the next, or skip one
SMOOTHING = 0.05
UNLIKELY = 1e-30  # rather than impossible, as a text may have more pieces than its units can reach

type PiecesAndUnits = tuple[list[int], list[int]]


class Aligner:
    def __init__(self, pairs: Sequence[PiecesAndUnits], num_pieces: int, num_units: int) -> None:
        """Train the HMM by Baum-Welch, from a flat start."""
        self._advance = num_units
        self._emissions = np.ones((num_pieces, num_units))
        for _ in range(ROUNDS):
            counts = np.full_like(self._emissions, SMOOTHING)
            for pieces, units in pairs:
                np.add.at(counts, np.ix_(pieces, units), self._posteriors(pieces, units).T)
            self._emissions = counts / counts.sum(1, keepdims=True)

    def places(self, pieces: list[int], units: list[int]) -> np.ndarray:
        """The piece that each unit says: its posterior median, which never moves back."""
        return np.maximum.accumulate((self._posteriors(pieces, units).cumsum(1) < 0.5).sum(1))

    def with_advances(self, pieces: list[int], units: list[int]) -> list[int]:
        """The units, with the token `num_units` wherever speech moves on to the next piece."""
        marked, place = [], 0
        for unit, said in zip(units, self.places(pieces, units).tolist(), strict=True):
            marked += [self._advance] * (said - place) + [unit]
            place = said
        return marked + [self._advance] * (len(pieces) - 1 - place)

    def _posteriors(self, pieces: list[int], units: list[int]) -> np.ndarray:
        """(units, pieces), with each row summing to one."""
        emitted = self._emissions[np.ix_(pieces, units)].T
        both = _arrivals(emitted) * emitted * _arrivals(emitted[::-1, ::-1])[::-1, ::-1]
        return both / both.sum(1, keepdims=True)


def _arrivals(emitted: np.ndarray) -> np.ndarray:
    """The forward pass: how likely each piece is at each unit, given only the earlier units."""
    arrivals = np.empty_like(emitted)
    # The first and the last piece stand for silence, which there may not be.
    arriving = (np.arange(emitted.shape[1]) < 2) + UNLIKELY
    for step, emission in enumerate(emitted):
        arrivals[step] = arriving = arriving / arriving.sum()
        arriving = np.convolve(arriving * emission, MOVES)[: len(emission)] + UNLIKELY
    return arrivals
