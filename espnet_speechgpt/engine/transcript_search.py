"""A frozen LLM writes a transcript, held to what the input layers heard: a beam search."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.engine.letter_scores import Prefix, Spellings
from espnet_speechgpt.prompt.letters import SPACE

# Nats for each letter, as the LLM would otherwise favour leaving words out.
LETTER_BONUS = 1.6
BEAM_MARGIN = 4.0  # a hypothesis that is this far behind the best is dropped


class Hypothesis(NamedTuple):
    prefix: Prefix
    score: float = 0.0
    from_llm: float = 0.0  # the log-probability of its tokens
    letters: str = " "
    tokens: tuple[int, ...] = ()
    owed: tuple[int, ...] = ()  # the rest of a letter that takes several tokens
    closing: float = 0.0  # the log-probability of the punctuation that it ends in, and of its end


class TranscriptSearch:
    """One recording's search. Each `step` takes the LLM's next token after every hypothesis."""

    def __init__(
        self, prefix: Prefix, spellings: Spellings, end: int, room: int, weight: float, width: int
    ) -> None:
        """`weight` is CTC's share of a score, and `width` the beam's."""
        self._spellings, self._end, self._room = spellings, end, room
        self._weight, self._width = weight, width
        self.beam = [Hypothesis(prefix)]
        self.best, self.cut = Hypothesis(prefix, -math.inf), False
        self._seen: dict[tuple[str, tuple[int, ...]], float] = {}

    def step(self, log_probs: np.ndarray) -> list[int]:
        """Move on by (hypotheses, vocabulary). Returns each new hypothesis's parent."""
        options = []
        for parent, (old, row) in enumerate(zip(self.beam, log_probs, strict=True)):
            if not old.owed:
                self._finish(old, float(row[self._end]))
            options += [(new, parent) for new in self._children(old, row)]
        options.sort(key=lambda option: -option[0].score)
        floor = max([self.best.score, *(new.score for new, _ in options[:1])]) - BEAM_MARGIN
        kept = (each for each in options if each[0].score > floor and self._is_new(each[0]))
        self.beam, parents = [], []
        for new, parent in islice(kept, self._width):
            if len(new.tokens) <= self._room:
                self.beam.append(new)
                parents.append(parent)
            elif new.score > self.best.score:
                self.best, self.cut = new._replace(tokens=new.tokens[:-1]), True
        return parents

    def _score[T: (float, np.ndarray)](self, ctc: T, from_llm: T, letters: T) -> T:
        return self._weight * ctc + (1 - self._weight) * (from_llm + LETTER_BONUS * letters)

    def _finish(self, old: Hypothesis, log_prob: float) -> None:
        from_llm = old.from_llm + log_prob
        score = self._score(old.prefix.final_score(), from_llm, len(old.letters.rstrip()))
        if score > self.best.score:
            closing, self.cut = old.closing + log_prob, False
            self.best = old._replace(score=score, from_llm=from_llm, closing=closing)

    def _children(self, old: Hypothesis, log_probs: np.ndarray) -> list[Hypothesis]:
        if old.owed:
            gain = float(log_probs[old.owed[0]])
            score, tokens = old.score + (1 - self._weight) * gain, (*old.tokens, old.owed[0])
            return [
                Hypothesis(
                    old.prefix, score, old.from_llm + gain, old.letters, tokens, old.owed[1:]
                )
            ]
        spellings, ctc = self._spellings, old.prefix.scores(self._spellings)
        entries = np.flatnonzero(np.isfinite(ctc))
        from_llm = old.from_llm + log_probs[spellings.first_tokens[entries]]
        # A space counts once the next word follows it.
        leads = spellings.letters[spellings.starts[entries]] == SPACE
        trails = spellings.letters[spellings.starts[entries + 1] - 1] == SPACE
        added = spellings.lengths[entries] - (leads & old.letters.endswith(" ")) - trails
        scores = self._score(ctc[entries], from_llm, len(old.letters) + added)
        scores[added < 0] = -np.inf  # punctuation after punctuation
        children = []
        for n in np.argsort(-scores)[: 2 * self._width]:
            if np.isfinite(scores[n]):
                entry = entries[n]
                first, *owed = spellings.tokens[entry]
                prefix = old.prefix.after(
                    spellings.letters[slice(*spellings.starts[entry : entry + 2])]
                )
                letters = (old.letters + spellings.texts[entry]).replace("  ", " ")
                values = float(scores[n]), float(from_llm[n]), letters, (*old.tokens, first)
                closing = float(log_probs[first]) if trails[n] else 0.0
                children.append(Hypothesis(prefix, *values, tuple(owed), closing))
        return children

    def _is_new(self, new: Hypothesis) -> bool:
        """Whether no better hypothesis has had these letters, in any case or tokens."""
        # Only the next word can tell which punctuation was right.
        key = new.letters, new.tokens[-1:] if new.letters.endswith(" ") else new.owed
        if new.score <= self._seen.get(key, -math.inf):
            return False
        self._seen[key] = new.score
        return True
