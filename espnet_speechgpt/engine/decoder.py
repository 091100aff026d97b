"""Decoding in the paper's way, held to the reply grammar."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import tee
from typing import NamedTuple

import torch

from espnet_speechgpt.backends.interface import KVCache
from espnet_speechgpt.engine.ctc_prefix import CtcPrefixScorer, options
from espnet_speechgpt.engine.runner import ModelRunner
from espnet_speechgpt.engine.sampling import Sampler
from espnet_speechgpt.engine.scheduler import (
    ALL_LOGITS,
    BATCH_SIZE,
    Head,
    Job,
    Output,
    Pass,
    Reader,
    Scheduler,
    forked,
)
from espnet_speechgpt.prompt.conversation import SPEECH, Request, Task
from espnet_speechgpt.prompt.grammar import Choice, ReplyGrammar, ReplyLimits
from espnet_speechgpt.zoo.manifest import Sampling


class Progress(NamedTuple):
    """A reply so far."""

    grammar: ReplyGrammar
    prompt_tokens: int
    reused_tokens: int


class _Chosen(NamedTuple):
    token: int
    gain: float  # to the transcript's score


class Decoder:
    def __init__(self, runner: ModelRunner, max_units: int) -> None:
        self._runner, self.template, self._max_units = runner, runner.template, max_units
        self._scheduler, vocabulary = Scheduler(runner), runner.template.vocabulary
        # Markers, special tokens and a table's spare rows are in neither.
        self._text, self._units = torch.zeros(2, vocabulary.size, dtype=torch.bool)
        self._text[vocabulary.text_ids] = True
        self._units[list(vocabulary.unit_ids)] = True
        self._head_for = lru_cache(64)(self._new_head)

    def generate(
        self,
        requests: Iterable[Request],
        sampling: Sampling,
        min_units: int = 1,
        width: int = BATCH_SIZE,
    ) -> Iterator[Iterator[Progress | None]]:
        """Yield, for each request in turn, an iterator of its reply after every token.

        It gives None before each wait for the LM. Each reply is what it would be alone.
        """
        mine, theirs = tee(
            (request, *self._start(request, sampling, min_units)) for request in requests
        )
        jobs = (
            self._job(request, prompt, grammar, sampling) for request, prompt, grammar in theirs
        )
        for reader, (_, prompt, grammar) in zip(
            self._scheduler.run(jobs, width), mine, strict=True
        ):
            yield _replayed(reader, grammar, len(prompt))

    def _job(
        self, request: Request, prompt: list[int], grammar: ReplyGrammar, sampling: Sampling
    ) -> Job[_Chosen | int]:
        """Yields the number of reused tokens, and then each token that is chosen."""
        slot, units = (
            self.template.replies[request.task].slots[0],
            self.template.vocabulary.unit_ids,
        )
        with_ctc = bool(sampling.ctc_weight) and slot.name == "transcript"
        # Speech is seldom heard twice, and CTC needs its states.
        reusable = next((n for n, id in enumerate(prompt) if id in units), None)
        grammar, scorer, sampler = grammar.fork(), None, Sampler(sampling)
        head = self._head(grammar.choice(), sampler)
        cache, output, reused = yield from self._scheduler.prefill(prompt, reusable, head=head)
        yield reused
        if with_ctc:
            (states,) = output.states
            heard = states[self._units[prompt[reused:]].to(states.device)]
            logits = self._runner.lm.ctc_logits(heard).cpu()
            scorer = CtcPrefixScorer(logits, slot.after[0], sampling.ctc_weight)
        if sampling.beam > 1 and request.task == Task.ASR:
            yield from self._search(grammar, scorer, cache, output, sampling.beam)
        else:
            yield from self._sample(grammar, scorer, cache, output, sampler)

    def _sample(
        self,
        grammar: ReplyGrammar,
        scorer: CtcPrefixScorer | None,
        cache: KVCache,
        output: Output,
        sampler: Sampler,
    ) -> Job[_Chosen]:
        first_unit = self.template.vocabulary.unit_ids.start
        while True:
            if (choice := grammar.choice()).slot == "transcript":
                gain, token, scorer = options(self._allowed(choice, output.logits[0]), scorer, 1)[0]
            else:
                gain, token = 0.0, first_unit * self._is_speech(choice) + sampler(output)
            grammar.advance(token)
            yield _Chosen(token, gain)
            if grammar.finished:
                return
            ids, grammar.forced = [token, *grammar.forced], []
            output = yield Pass([cache], [ids], head=self._head(grammar.choice(), sampler))

    def _search(
        self,
        start: ReplyGrammar,
        scorer: CtcPrefixScorer | None,
        cache: KVCache,
        output: Output,
        width: int,
    ) -> Job[_Chosen]:
        """Beam search for a transcript. Scores only fall, so it ends once a finished one leads."""
        beam, caches = [(0.0, list[_Chosen](), start, scorer)], [cache]
        best, best_score = list[_Chosen](), -math.inf
        while True:
            candidates = []
            for parent, (score, _, grammar, scorer) in enumerate(beam):
                allowed = self._allowed(grammar.choice(), output.logits[parent])
                choices = options(allowed, scorer, width)
                candidates += [(score + option.gain, parent, option) for option in choices]
            going, parents = [], []
            for score, parent, option in sorted(candidates, key=lambda c: -c[0])[:width]:
                if score <= best_score:
                    break
                chosen = [*beam[parent][1], _Chosen(option.token, option.gain)]
                (grammar := beam[parent][2].fork()).advance(option.token)
                if grammar.finished:
                    best, best_score = chosen, score
                else:
                    going.append((score, chosen, grammar, option.scorer))
                    parents.append(parent)
            if not (beam := going):
                break
            caches = forked(caches, parents)
            output = yield Pass(caches, [[chosen[-1].token] for _, chosen, _, _ in beam])
        yield from best

    def context(self, sampling: Sampling) -> int:
        """The tokens that a prompt and its reply may have together."""
        return min(sampling.max_length, self._runner.lm.context_length)

    def _start(
        self, request: Request, sampling: Sampling, min_units: int
    ) -> tuple[list[int], ReplyGrammar]:
        prompt = self.template.prompt(request)
        continued = self.template.vocabulary.encode_units(list(request.continued))
        room = self.context(sampling) - len(prompt) - len(continued)
        text = sampling.max_text_tokens
        answer = min(text, sampling.max_answer_tokens or text)
        limits = ReplyLimits(room, text, answer, self._max_units, min_units)
        grammar = ReplyGrammar(self.template, request.task, limits)
        prompt += grammar.forced + continued
        grammar.forced = []
        return prompt, grammar

    def _is_speech(self, choice: Choice) -> bool:
        """Whether no token of the text can come next, which spares computing its head."""
        first_unit = self.template.vocabulary.unit_ids.start
        return choice.slot in (SPEECH, None) and all(id >= first_unit for id in choice.closings)

    def _head(self, choice: Choice, sampler: Sampler) -> Head:
        if choice.slot == "transcript":  # which is searched for, not drawn
            return ALL_LOGITS
        return self._head_for(choice, sampler.top)

    def _new_head(self, choice: Choice, top: int) -> Head:
        first = self.template.vocabulary.unit_ids.start * self._is_speech(choice)
        return Head(bool(first), self._mask(choice)[first:].to(self._runner.device), top)

    def _mask(self, choice: Choice) -> torch.Tensor:
        mask = (self._units if choice.slot == SPEECH else self._text) & (choice.slot is not None)
        mask[list(choice.closings)] = True
        return mask

    def _allowed(self, choice: Choice, logits: torch.Tensor) -> torch.Tensor:
        return logits.where(self._mask(choice), -torch.inf)


def _replayed(
    reader: Reader[_Chosen | int], grammar: ReplyGrammar, prompt_tokens: int
) -> Iterator[Progress | None]:
    """A reply token by token, however far ahead other callers' steps have taken it."""
    reused = 0
    with closing(reader):
        for value in reader:
            if isinstance(value, _Chosen):
                grammar.advance(value.token)
                grammar.transcript_score += value.gain
                yield Progress(grammar, prompt_tokens, reused)
            elif value is None:
                yield None
            else:
                reused = value
