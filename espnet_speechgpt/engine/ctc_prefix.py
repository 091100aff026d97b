"""Joint decoding of a transcript: the LM's next token, weighed with its CTC prefix score.

On a small corpus the LM learns the transcripts by heart before it learns to follow the speech.
The heard units' own positions can't do that, as each spells only what has been heard so far.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
import torch

LM_CANDIDATES = 20


class Option(NamedTuple):
    gain: float  # to the transcript's score
    token: int
    scorer: "CtcPrefixScorer | None"  # after that token


class CtcPrefixScorer:
    """Scores the tokens that may follow one prefix of a transcript."""

    def __init__(self, heard_logits: torch.Tensor, end: int, weight: float) -> None:
        """`heard_logits` is (units, vocabulary), and `end` is the token after a transcript."""
        from espnet2.legacy.nets.ctc_prefix_score import CTCPrefixScore

        blank = heard_logits.shape[1] - 1
        self._scorer = CTCPrefixScore(heard_logits.log_softmax(-1).numpy(), blank, end, np)
        self._state, self._score = self._scorer.initial_state(), 0.0
        self._likely = torch.cat([heard_logits.topk(2).indices.flatten(), torch.tensor([end])])
        self._end, self._weight, self._frames = end, weight, len(heard_logits)
        self._prefix = [end]  # ESPnet's prefixes start with the end token

    def options(self, logits: torch.Tensor, count: int) -> list[Option]:
        ended = len(self._prefix) > 1 and self._prefix[-1] == self._end
        if ended or len(self._prefix) > self._frames:  # CTC spells at most a token a frame
            return options(logits, None, count)
        likeliest = logits.topk(min(LM_CANDIDATES, len(logits))).indices
        candidates = torch.cat([likeliest, self._likely]).unique()
        candidates = candidates[logits[candidates].isfinite()]
        scores, states = self._scorer(self._prefix, candidates.numpy(), self._state)
        # ESPnet leaves the frames that are too early for this prefix unset, and later adds them up.
        states[:, : max(0, len(self._prefix) - 2)] = self._scorer.logzero
        from_lm = logits.log_softmax(0)[candidates].numpy()
        gains = (1 - self._weight) * from_lm + self._weight * (scores - self._score)
        return [
            Option(float(gains[n]), token, self._after(token, states[n], scores[n]))
            for n in np.argsort(-gains, kind="stable")[:count]
            for token in [int(candidates[n])]
        ]

    def _after(self, token: int, state: np.ndarray, score: float) -> Self:
        after = copy.copy(self)
        after._prefix, after._state, after._score = [*self._prefix, token], state, score
        return after


def options(logits: torch.Tensor, scorer: CtcPrefixScorer | None, count: int) -> list[Option]:
    """A transcript's best next tokens, in order. `logits` is -inf where the grammar forbids one."""
    if scorer:
        return scorer.options(logits, count)
    gains, tokens = logits.log_softmax(0).topk(min(count, int(logits.isfinite().sum()) or 1))
    return [Option(*pair, None) for pair in zip(gains.tolist(), tokens.tolist(), strict=True)]
