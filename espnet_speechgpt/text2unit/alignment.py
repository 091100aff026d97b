"""Which piece of its text each unit says, by Viterbi training of one HMM state for each piece.

On a small corpus, attention alone doesn't learn to keep its place in a new sentence. With the
places marked in its targets, the decoder is told which piece it is saying.
"""

from collections.abc import Sequence

import numpy as np

ROUNDS = 5
MOVE_COSTS = np.array([[0.0], [0.5], [3.0]])  # to stay on a piece, take the next, or skip one
SMOOTHING = 0.05

type PiecesAndUnits = tuple[list[int], list[int]]


class Aligner:
    def __init__(self, pairs: Sequence[PiecesAndUnits], num_pieces: int, num_units: int) -> None:
        self._advance = num_units
        places = [np.arange(len(units)) * len(pieces) // len(units) for pieces, units in pairs]
        for round in range(ROUNDS):
            if round:
                places = [self._places(*pair) for pair in pairs]
            counts = np.full((num_pieces, num_units), SMOOTHING)
            for (pieces, units), said in zip(pairs, places, strict=True):
                np.add.at(counts, (np.array(pieces)[said], np.array(units)), 1)
            self._log_probs = np.log(counts / counts.sum(1, keepdims=True))

    def with_advances(self, pieces: list[int], units: list[int]) -> list[int]:
        """The units, with the token `num_units` wherever speech moves on to the next piece."""
        marked, place = [], 0
        for unit, said in zip(units, self._places(pieces, units).tolist(), strict=True):
            marked += [self._advance] * (said - place) + [unit]
            place = said
        return marked + [self._advance] * (len(pieces) - 1 - place)

    def _places(self, pieces: list[int], units: list[int]) -> np.ndarray:
        emitted = self._log_probs[np.ix_(pieces, units)].T  # (units, pieces)
        # The first and the last piece stand for silence, which there may not be.
        scores = emitted[0] - 1e9 * (np.arange(len(pieces)) > 1)
        moves, reached = [], np.full((len(MOVE_COSTS), len(pieces)), -np.inf)
        for emission in emitted[1:]:
            reached[0], reached[1, 1:], reached[2, 2:] = scores, scores[:-1], scores[:-2]
            weighed = reached - MOVE_COSTS
            moves.append(weighed.argmax(0))
            scores = weighed.max(0) + emission
        places = [len(pieces) - 1 - int(scores[::-1][:2].argmax())]
        for move in reversed(moves):
            places.append(places[-1] - move[places[-1]])
        return np.array(places[::-1])
