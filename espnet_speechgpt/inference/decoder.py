"""Batched decoding, held to the reply grammar."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from espnet_speechgpt.inference.memory import Memory
from espnet_speechgpt.inference.spelling import Speller
from espnet_speechgpt.lm.unit_lm import UnitLM
from espnet_speechgpt.prompt.conversation import SPEECH, Request
from espnet_speechgpt.prompt.grammar import Limits, ReplyGrammar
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
    def __init__(self, lm: UnitLM, max_units: int) -> None:
        self._lm, self.template, self._max_units = lm, lm.template, max_units
        self._device = next(lm.parameters()).device
        vocabulary = lm.template.vocabulary
        # Markers, special tokens and a table's spare rows are in neither.
        self._text, self._units = torch.zeros(2, vocabulary.size, dtype=torch.bool)
        self._text[vocabulary.text_ids] = True
        self._units[list(vocabulary.unit_ids)] = True

    def __call__(
        self, requests: Sequence[Request], sampling: Sampling, min_units: int = 1
    ) -> list[ReplyGrammar]:
        """Decode the requests together. Each gets the reply that it would get alone."""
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
        width = max(map(len, prompts))  # padded on the left, so that all end together
        ids = torch.tensor([[0] * (width - len(p)) + p for p in prompts], device=self._device)
        lengths = ids.new_tensor(list(map(len, prompts)))
        mask = torch.arange(width, device=self._device) >= width - lengths[:, None]
        memory, active = memory or Memory(), list(streams)
        memory.rewind(prompts[0], self._lm)
        ids = ids[:, memory.reused_tokens :]
        states = memory.read(ids, mask, self._lm)
        if sampling.ctc_weight:
            for stream, request, row, row_states in zip(
                streams, requests, ids, states, strict=True
            ):
                stream.speller = self._speller(request, row, row_states, sampling.ctc_weight)
        while True:
            logits = self._lm.logits(states[:, -1]).cpu()
            tokens = [self._next(s, row, sampling) for s, row in zip(active, logits, strict=True)]
            yield [stream.grammar for stream in streams]
            going = [n for n, stream in enumerate(active) if not stream.grammar.finished]
            if not going:
                return
            if len(going) < len(active):
                memory.cache.batch_select_indices(ids.new_tensor(going))
            active = [active[n] for n in going]
            mask = torch.nn.functional.pad(mask[going], (0, 1), value=True)
            states = memory.read(ids.new_tensor(tokens)[going, None], mask, self._lm)

    def context(self, sampling: Sampling) -> int:
        """The tokens that a prompt and its reply may have together."""
        return min(sampling.max_length, self._lm.llm.config.max_position_embeddings)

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
        return prompt, _Stream(grammar, torch.Generator().manual_seed(sampling.seed))

    def _speller(
        self, request: Request, ids: torch.Tensor, states: torch.Tensor, weight: float
    ) -> Speller | None:
        slot = self.template.replies[request.task].slots[0]
        if slot.name != "transcript":
            return None
        heard = states[self._units.to(self._device)[ids]]
        return Speller(self._lm.logits(heard).cpu(), slot.after[0], weight)

    def _next(self, stream: _Stream, logits: torch.Tensor, sampling: Sampling) -> int:
        grammar = stream.grammar
        if grammar.forced:
            return grammar.forced.pop(0)
        slot, closings = grammar.choice()
        content = self._units if slot == SPEECH else self._text
        allowed = logits.where(content & (slot is not None), -torch.inf)
        allowed[closings] = logits[closings]
        if slot == "transcript":
            token = stream.speller.pick(allowed) if stream.speller else int(allowed.argmax())
        else:
            token = sample(allowed, sampling, stream.generator)
        grammar.advance(token)
        return token
