"""Joint decoding of a transcript: the LM's next token, weighed with the CTC side loss's view.

On a small corpus the LM learns the transcripts by heart before it learns to follow the speech.
The heard units' own positions can't do that, as each spells only what has been heard so far.
"""

import numpy as np
import torch

LM_CANDIDATES = 20


class Speller:
    def __init__(self, heard_logits: torch.Tensor, end: int, weight: float) -> None:
        """`heard_logits` is (units, vocabulary), and `end` is the token after a transcript."""
        from espnet2.legacy.nets.ctc_prefix_score import CTCPrefixScore

        blank = heard_logits.shape[1] - 1
        self._scorer = CTCPrefixScore(heard_logits.log_softmax(-1).numpy(), blank, end, np)
        self._state = self._scorer.initial_state()
        self._likely = torch.cat([heard_logits.topk(2).indices.flatten(), torch.tensor([end])])
        self._end, self._weight, self._frames = end, weight, len(heard_logits)
        self._prefix = [end]  # ESPnet's prefixes start with the end token

    def pick(self, logits: torch.Tensor) -> int:
        """The best next token. `logits` is -inf where the grammar forbids a token."""
        ended = len(self._prefix) > 1 and self._prefix[-1] == self._end
        if ended or len(self._prefix) > self._frames:  # CTC spells at most a token a frame
            return int(logits.argmax())
        candidates = torch.cat([logits.topk(LM_CANDIDATES).indices, self._likely]).unique()
        candidates = candidates[logits[candidates].isfinite()]
        scores, states = self._scorer(self._prefix, candidates.numpy(), self._state)
        from_lm = logits.log_softmax(0)[candidates].numpy()
        best = np.argmax((1 - self._weight) * from_lm + self._weight * scores)
        self._prefix.append(int(candidates[best]))
        self._state = states[best]
        return self._prefix[-1]
