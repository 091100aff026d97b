"""Decoding with a frozen LLM: its transcript of what was heard, its answer, and their units."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch

from espnet_speechgpt.artefacts.weights import fill_module, read_weights
from espnet_speechgpt.engine.lazy import loaded_once
from espnet_speechgpt.engine.letter_scores import Prefix, Spellings
from espnet_speechgpt.engine.reply import Transcript, Usage
from espnet_speechgpt.engine.runner import Runner
from espnet_speechgpt.engine.sampling import Sampler
from espnet_speechgpt.engine.scheduler import Head, Job, Pass, Scheduler, Subjob, forked
from espnet_speechgpt.engine.speculation import Speculation, look_up
from espnet_speechgpt.engine.transcript_search import TranscriptSearch
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.model.frozen.connections import Connections, Written
from espnet_speechgpt.model.frozen.input_layers import Heard
from espnet_speechgpt.model.frozen.lm import FrozenLM
from espnet_speechgpt.model.frozen.settings import CONNECTIONS, INPUT, OUTPUT, WEIGHTS
from espnet_speechgpt.model.frozen.storage import load_input_layers, load_output_layers
from espnet_speechgpt.prompt.chat import Context, short_turns
from espnet_speechgpt.zoo.manifest import Sampling

SHORT_LETTERS = 20
GUESS_FROM = 8  # the last letters of a hypothesis, which are looked for in the greedy transcript


class Prompt(NamedTuple):
    ids: list[int]
    added: torch.Tensor | None = None  # to the embeddings of its last tokens


class Ending(NamedTuple):
    """How an answer ended."""

    cut: bool  # by a limit
    usage: Usage


class FrozenDecoder:
    """`load_runner` is called when the LLM is first needed. Connections are for their own LLM."""

    def __init__(
        self,
        folder: Path,
        load_runner: Callable[[], Runner[FrozenLM]],
        device: torch.device,
        connected: bool,
        language: str | None,
    ) -> None:
        self._load_runner, self._device = load_runner, device
        self._head_for = lru_cache(16)(self._new_head)
        self._short_turns = short_turns(language)
        self.input_layers = load_input_layers(folder / INPUT).eval().to(device)
        self.output_layers = load_output_layers(folder / OUTPUT).eval().to(device)
        self.connections = None
        if connected and (path := folder / CONNECTIONS / WEIGHTS).exists():
            widths = self.input_layers.units.embedding_dim, self.output_layers.letters.embedding_dim
            weights = read_weights(path)
            self.connections = Connections(
                widths[0], len(weights.get("heard.weight", ())), widths[1]
            )
            fill_module(self.connections.to(device), weights, path)

    @loaded_once
    def runner(self) -> Runner[FrozenLM]:
        return self._load_runner()

    @loaded_once
    def scheduler(self) -> Scheduler:
        return Scheduler(self.runner)

    @loaded_once
    def _spellings(self) -> Spellings:
        return Spellings(self.runner.lm.chat, self.input_layers.alphabet)

    def context(self, sampling: Sampling) -> int:
        """The tokens that a prompt and its reply may have together."""
        return min(sampling.max_length, self.runner.lm.context_length)

    def _room(self, prompt: list[int], sampling: Sampling) -> int:
        if (room := (limit := self.context(sampling)) - len(prompt)) < 1:
            raise RequestError(
                f"the prompt has {len(prompt)} tokens, which leaves no room for a reply "
                f"within {limit}: shorten it, or raise max_length"
            )
        return min(room, sampling.max_text_tokens)

    @torch.inference_mode()
    def hear(self, streams: torch.Tensor) -> Heard:
        """A recording's (frames, streams) of units, through the input layers."""
        units = streams.to(self._device)
        return self.input_layers(units, units.new_tensor([len(units)]))

    def transcribe(
        self, heard: Heard, context: Context, lead: str, sampling: Sampling
    ) -> Subjob[Transcript]:
        """Have the LLM write a recording down, after `lead` in the user's next message."""
        chat, alphabet = self.runner.lm.chat, self.input_layers.alphabet
        if (weight := sampling.ctc_weight) == 1:  # the LLM has no say
            text = " ".join(heard.greedy(alphabet)[0].split())
            return Transcript(text, chat.encode(text), 0.0, False)
        start = Prefix.empty(heard.logits)
        greedy, opening = heard.greedy(alphabet)[0].strip(), chat.opening(context, lead)
        if (letters := start.greedy_letters()) < SHORT_LETTERS:
            # The LLM expects a word or two to be "Hi", unless it has just seen other such messages.
            turns = [*self._short_turns, *context.history[-1:]]
            primed = chat.opening(Context(context.system, turns), lead)
            if self._short_turns and len(primed) + letters < self.context(sampling):
                opening = primed
            else:
                weight = 1 - (1 - weight) * letters / SHORT_LETTERS
        limits = self._room(opening, sampling), weight, sampling.beam
        search = TranscriptSearch(start, self._spellings, chat.end_of_question, *limits)
        yield from self._search(search, opening, greedy)
        tokens = list(search.best.tokens)
        text = " ".join(chat.decode(tokens).split())
        return Transcript(text, tokens, search.best.from_llm, search.cut, -search.best.closing)

    def _search(self, search: TranscriptSearch, opening: list[int], greedy: str) -> Subjob[None]:
        """Run a search to its end. A lone hypothesis is guessed to go on as `greedy` does."""

        def guess() -> list[int]:
            done = search.beam[0].letters[1:]
            if not done:
                return self.runner.lm.chat.encode_text(greedy.capitalize())
            return self.runner.lm.chat.encode_text(greedy.partition(done[-GUESS_FROM:])[2])

        caches = [(yield from self.scheduler.cache_of(opening[:-1]))]
        alone, parents, tokens = Speculation(self.scheduler, caches[0]), [0], opening[-1:]
        while parents:
            if len(parents) > 1 or len(caches) > 1:
                alone.settled()
                caches = forked(caches, parents)
                alone = Speculation(self.scheduler, caches[0])
            if len(caches) == 1:
                output = yield from alone.append(tokens[0], guess)
            else:
                output = yield Pass(caches, [[token] for token in tokens])
            parents = search.step(output.logits.log_softmax(1).numpy())
            tokens = [each.tokens[-1] for each in search.beam]

    @torch.inference_mode()
    def prompt(self, context: Context, lead: str, transcript: str, heard: Heard | None) -> Prompt:
        """The LLM's prompt for a user's message, with the speech's states on its transcript."""
        ids, spans = self.runner.lm.chat.prompt(context, lead + transcript)
        if not (heard and self.connections):
            return Prompt(ids)
        own = [(start - len(lead), stop - len(lead)) for start, stop in spans if stop > len(lead)]
        return Prompt(
            ids, self.connections.into_llm(heard, self.input_layers.alphabet, transcript, own)
        )

    def write(self, prompt: Prompt, sampling: Sampling) -> Job[Written | Ending]:
        """A job that yields an answer's text after every token, and then its ending."""
        chat, sampler = self.runner.lm.chat, Sampler(sampling)
        limit = sampling.max_answer_tokens or sampling.max_text_tokens
        room = min(limit, self._room(prompt.ids, sampling))
        head = self._head_for(sampler.top)
        cache, output, reused = yield from self.scheduler.prefill(
            prompt.ids, added=prompt.added, head=head
        )
        ids, ends = list[int](), list[int]()
        states = output.states[0].new_zeros(room, output.states[0].shape[1])  # after each token
        answer = Speculation(self.scheduler, cache, head)
        while (token := sampler(output)) not in chat.ends and len(ids) < room:
            ids.append(token)
            text = chat.decode(ids).rstrip("\ufffd").strip()  # a character may take several tokens
            ends = [*ends, len(text)]
            yield Written(text, ends, states[: len(ids)])  # whose last state comes with the next
            output = yield from answer.append(token, lambda: look_up(prompt.ids + ids))
            states[len(ids) - 1] = output.states[0][0]
        if prompt.added is None:  # later turns see a transcript without the heard states
            self.scheduler.prefixes.keep(prompt.ids + ids, cache)
        yield Ending(token not in chat.ends, Usage(len(prompt.ids), reused, len(ids)))

    def _new_head(self, top: int) -> Head:
        """The top tokens of an answer, which are text or its end."""
        lm = self.runner.lm
        ids = torch.arange(min(lm.chat.size, lm.table_size))
        banned = torch.tensor(list(lm.chat.special_ids - lm.chat.ends), dtype=ids.dtype)
        return Head(allowed=torch.isin(ids, banned, invert=True).to(self._device), top=top)

    @torch.inference_mode()
    def say(self, clause: Written, voice: str, is_whole: bool = True) -> torch.Tensor | None:
        """A unit for each frame of a clause, unless it has nothing to say.

        Of a clause's first words, it is those frames that no later word can change.
        """
        layers = self.output_layers
        if not (said := layers.alphabet.to_say(clause.text)):
            return None
        connections = self.connections if clause.ends else None
        added = connections.from_llm(clause, said) if connections else None
        voices = layers.description.voices  # a vocoder may have more, which get the first's timing
        return layers(said, voices.index(voice) if voice in voices else 0, added, is_whole)
