"""Batched decoding, held to the reply grammar."""

import math
import secrets
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from espnet_speechgpt.inference.memory import Memory
from espnet_speechgpt.inference.runner import Runner
from espnet_speechgpt.inference.spelling import Speller, options
from espnet_speechgpt.prompt.conversation import SPEECH, Request, Task
from espnet_speechgpt.prompt.grammar import Choice, Limits, ReplyGrammar
from espnet_speechgpt.zoo.manifest import Sampling

GREEDY_BELOW = 1e-6  # a far smaller temperature rounds to 0, and dividing by it gives NaN


@dataclass
class _Stream:
    grammar: ReplyGrammar
    generator: torch.Generator  # its own, so that its neighbours can't change what it draws
    speller: Speller | None = None


def sample(logits: torch.Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    if sampling.temperature < GREEDY_BELOW:
        return int(logits.argmax())
    top, ids = logits.topk(min(sampling.top_k or len(logits), len(logits)))
    probabilities = ((top - top[0]) / sampling.temperature).softmax(0)
    probabilities[1:][probabilities.cumsum(0)[:-1] >= sampling.top_p] = 0
    return int(ids[torch.multinomial(probabilities, 1, generator=generator)])


class Decoder:
    def __init__(self, runner: Runner, max_units: int) -> None:
        self._runner, self.template, self._max_units = runner, runner.template, max_units
        vocabulary = runner.template.vocabulary
        # Markers, special tokens and a table's spare rows are in neither.
        self._text, self._units = torch.zeros(2, vocabulary.size, dtype=torch.bool)
        self._text[vocabulary.text_ids] = True
        self._units[list(vocabulary.unit_ids)] = True

    def __call__(
        self, requests: Sequence[Request], sampling: Sampling, min_units: int = 1
    ) -> list[ReplyGrammar]:
        """Decode the requests together. Each gets the reply that it would get alone."""
        if sampling.beam > 1 and all(request.task == Task.ASR for request in requests):
            return [self._search(request, sampling) for request in requests]
        return deque(self.steps(requests, sampling, min_units), maxlen=1)[0]

    @torch.inference_mode()
    def steps(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        min_units: int = 1,
        memory: Memory | None = None,
    ) -> Iterator[list[ReplyGrammar]]:
        """The same, pausing after every token. A `memory` serves a single request."""
        prompts, streams = zip(
            *(self._start(r, sampling, min_units) for r in requests), strict=True
        )
        memory, active = memory or Memory(), list(streams)
        memory.rewind(prompts, self._runner)
        states = memory.read([prompt[memory.reused_tokens :] for prompt in prompts])
        if sampling.ctc_weight:
            for stream, request, ids, read in zip(streams, requests, prompts, states, strict=True):
                stream.speller = self._speller(request, ids, read, sampling.ctc_weight)
        while True:
            tokens = self._next(active, states, sampling)
            yield [stream.grammar for stream in streams]
            going = [n for n, stream in enumerate(active) if not stream.grammar.finished]
            if not going:
                return
            if len(going) < len(active):
                memory.cache.keep(going)
            active = [active[n] for n in going]
            states = memory.read([[tokens[n]] for n in going])

    @torch.inference_mode()
    def _search(self, request: Request, sampling: Sampling) -> ReplyGrammar:
        """Beam search for a transcript. Scores only fall, so it ends once a finished one leads."""
        prompt, first = self._start(request, sampling, 1)
        cache = self._runner.new_cache(1)
        states = cache.read([prompt])
        if sampling.ctc_weight:
            first.speller = self._speller(request, prompt, states[0], sampling.ctc_weight)
        beam, best, best_score = [(0.0, first.grammar, first.speller)], first.grammar, -math.inf
        while True:
            logits = self._runner.logits(torch.stack([rows[-1] for rows in states]))
            ways = [
                (score + option.gain, parent, option)
                for parent, ((score, grammar, speller), row) in enumerate(
                    zip(beam, logits, strict=True)
                )
                for option in options(
                    self._allowed(grammar.choice(), row, 0), speller, sampling.beam
                )
            ]
            going, parents, tokens = [], [], []
            for score, parent, option in sorted(ways, key=lambda way: -way[0])[: sampling.beam]:
                if score <= best_score:
                    break
                (grammar := beam[parent][1].fork()).advance(option.token)
                grammar.transcript_score = score
                if grammar.finished:
                    best, best_score = grammar, score
                else:
                    going.append((score, grammar, option.speller))
                    parents.append(parent)
                    tokens.append([option.token])
            if not (beam := going):
                return best
            cache.keep(parents)
            states = cache.read(tokens)

    def context(self, sampling: Sampling) -> int:
        """The tokens that a prompt and its reply may have together."""
        return min(sampling.max_length, self._runner.max_positions)

    def _start(
        self, request: Request, sampling: Sampling, min_units: int
    ) -> tuple[list[int], _Stream]:
        prompt = self.template.prompt(request)
        continued = self.template.vocabulary.encode_units(list(request.continued))
        room = self.context(sampling) - len(prompt) - len(continued)
        text = sampling.max_text_tokens
        answer = min(text, sampling.max_answer_tokens or text)
        limits = Limits(room, text, answer, self._max_units, min_units)
        grammar = ReplyGrammar(self.template, request.task, limits)
        prompt += grammar.forced + continued
        grammar.forced = []
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        return prompt, _Stream(grammar, torch.Generator().manual_seed(seed))

    def _speller(
        self, request: Request, prompt: list[int], states: torch.Tensor, weight: float
    ) -> Speller | None:
        slot = self.template.replies[request.task].slots[0]
        if slot.name != "transcript":
            return None
        heard = states[self._units[prompt[-len(states) :]].to(states.device)]
        return Speller(self._runner.logits(heard), slot.after[0], weight)

    def _next(
        self, streams: list[_Stream], states: list[torch.Tensor], sampling: Sampling
    ) -> list[int]:
        """Inside speech, only the rows of the head from the first unit on are computed."""
        tokens, by_first = {}, defaultdict[int, dict[int, Choice]](dict)
        first_unit = self.template.vocabulary.unit_ids.start
        for number, stream in enumerate(streams):
            if stream.grammar.forced:
                tokens[number] = stream.grammar.forced.pop(0)
                continue
            choice = stream.grammar.choice()
            first = min([first_unit, *choice.closings]) if choice.slot in (SPEECH, None) else 0
            by_first[first][number] = choice
        for first, choices in by_first.items():
            logits = self._runner.logits(torch.stack([states[n][-1] for n in choices]), first)
            for (number, choice), row in zip(choices.items(), logits, strict=True):
                tokens[number] = self._choose(streams[number], choice, row, first, sampling)
        return [tokens[number] for number in range(len(streams))]

    def _choose(
        self, stream: _Stream, choice: Choice, logits: torch.Tensor, first: int, sampling: Sampling
    ) -> int:
        allowed = self._allowed(choice, logits, first)
        if choice.slot == "transcript":
            gain, token, stream.speller = options(allowed, stream.speller, 1)[0]
            stream.grammar.transcript_score += gain
        else:
            token = first + sample(allowed, sampling, stream.generator)
        stream.grammar.advance(token)
        return token

    def _allowed(self, choice: Choice, logits: torch.Tensor, first: int) -> torch.Tensor:
        content = (self._units if choice.slot == SPEECH else self._text)[first:]
        allowed = logits.where(content & (choice.slot is not None), -torch.inf)
        for id in choice.closings:
            allowed[id - first] = logits[id - first]
        return allowed
