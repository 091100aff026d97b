"""Answering questions. A batch is the same stream of events as one question, collected."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus.pauses import Piece
from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.instructions import task_of
from espnet_speechgpt.engine.prefix_cache import PrefixCache
from espnet_speechgpt.engine.reply import Event, Reply, Usage
from espnet_speechgpt.engine.synthesis import StreamingVocoder, Voice, speak
from espnet_speechgpt.engine.transcription import segments
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASK_FOR,
    SPEECH,
    Exchange,
    Request,
    Span,
    Task,
    spans,
    written_question,
)
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.prompt.pieces import join_clauses
from espnet_speechgpt.zoo.manifest import Sampling


class RecordedTurn(NamedTuple):
    """An earlier turn whose question is still audio. It is read only if the history has room."""

    text: str | None
    read_clip: Callable[[], np.ndarray]
    answer: str


@dataclass(frozen=True)
class Question:
    """A typed or a spoken question. With both, the text is an instruction about the clip."""

    text: str | None = None
    clip: np.ndarray | None = None
    history: Sequence[Exchange | RecordedTurn] = ()


def answer(
    engine: Engine,
    questions: Sequence[Question],
    voice: Voice | None,
    sampling: Sampling,
    cache: PrefixCache | None = None,
) -> Iterator[Event]:
    """Yield the answers' events, with their replies in order, spoken if there is a `voice`.

    An empty event marks time spent on an earlier recording. A `cache` serves a single question.
    """
    answers = [_Answer(engine, question, voice, sampling) for question in questions]
    for each in answers:
        yield from each.prepare()
    replies = engine.generate([a.request for a in answers if a.request], sampling, cache=cache)
    for each in answers:
        usage = None
        if each.request:
            for grammar in next(replies):
                yield from each.follow(grammar)
            if cache:
                usage = Usage(cache.prompt_tokens, cache.reused_tokens, grammar.used)
        yield from each.finish(usage)


class _Answer:
    """One reply in the making. Each method yields what it adds."""

    def __init__(
        self, engine: Engine, question: Question, voice: Voice | None, sampling: Sampling
    ) -> None:
        self._engine, self._question, self._sampling = engine, question, sampling
        self._voice = voice
        self._vocoder = voice and StreamingVocoder(engine, voice)  # while the reply holds speech
        self._has_transcript = question.clip is not None
        self._texts = {"transcript": "", "text": ""}  # by `Event`'s field
        self._audio: list[np.ndarray] = []
        self._cut = False
        self.request: Request | None = None  # what is left for the LM after `prepare`

    def prepare(self) -> Iterator[Event]:
        engine, text, clip = self._engine, self._question.text, self._question.clip
        task = CHAIN_TASK_FOR[clip is not None, self._voice is not None]
        if text is not None and clip is not None:
            task, self._vocoder = task_of(text, engine.manifest), None
            if self._voice:
                engine.require(Task.TTS)
        engine.require(task)
        if clip is None:
            yield from self._ask(task, spans(text=text or ""))
        elif not (pieces := engine.speech_in(clip)):  # any answer to noise would be made up
            self._vocoder = None
        elif task == Task.ASR:
            self._has_transcript = False
            yield from self._transcribe(pieces, "text", text)
        elif len(pieces) == 1:
            typed = spans(instruction=text) if text else []
            yield from self._ask(task, typed + spans(speech=engine.units(pieces[0].samples)))
        elif text:
            raise RequestError(
                f"this model takes at most {engine.piece_seconds:.1f} s of speech with an "
                "instruction: shorten the recording"
            )
        else:  # too long to hear at once, so it is asked as its transcript
            yield from self._transcribe(pieces, "transcript")
            if transcript := self._texts["transcript"]:
                task = CHAIN_TASK_FOR[False, self._voice is not None]
                yield from self._ask(task, spans(text=transcript))
            else:
                self._vocoder = None

    def _ask(self, task: Task, prompt: list[Span]) -> Iterator[Event]:
        """Set `request`, with as much of the history as fits."""
        engine, request, sampling = self._engine, Request(task, prompt), self._sampling
        engine.require(task)
        # History gives way to the question, and to the longest reply that the model has seen.
        template, manifest = engine.decoder.template, engine.manifest
        spare = engine.decoder.context(sampling) - len(template.prompt(request))
        allowed = manifest.history_tokens if sampling.max_history is None else sampling.max_history
        room, history = min(allowed, spare - manifest.reply_tokens), list[Exchange]()
        for turn in reversed(self._question.history):
            if isinstance(turn, RecordedTurn):
                if room <= len(template.history(history)):
                    break
                texts = []
                for segment in segments(engine, engine.speech_in(turn.read_clip()), sampling):
                    texts.append(segment.text)
                    yield Event()
                turn = Exchange(written_question(turn.text, join_clauses(texts)), turn.answer)
            history.insert(0, turn)
        self.request = request._replace(history=template.fit_history(history, room))

    def follow(self, grammar: ReplyGrammar) -> Iterator[Event]:
        yield from self._write("transcript", grammar.text("transcript"))
        yield from self._write("text", grammar.text("answer"))
        if self._vocoder and not self._engine.decoder.template.interleaved:
            written = [span.content for span in grammar.spans if span.name == "answer"]
            if written and len(written[0]) > self._engine.manifest.piece_characters:
                self._vocoder = None  # too long to speak at once, so it is spoken as a TTS task
                grammar.abandon()
        self._cut |= any(slot != SPEECH or self._vocoder for slot in grammar.cut)
        if self._vocoder:
            yield from map(self._say, self._vocoder.follow(grammar))

    def finish(self, usage: Usage | None) -> Iterator[Event]:
        text, transcript = self._texts["text"], self._texts["transcript"]
        if self._voice and not self._vocoder:
            for audio, cut, _ in next(speak(self._engine, [text], self._voice, self._sampling)):
                self._cut |= cut
                yield self._say(audio)
        reply = Reply(
            text,
            np.concatenate(self._audio) if self._audio else None,
            transcript if self._has_transcript else None,
            "length" if self._cut else "stop",
            usage=usage,
        )
        yield Event(reply=reply)

    def _transcribe(
        self, pieces: list[Piece], field: str, instruction: str | None = None
    ) -> Iterator[Event]:
        for segment in segments(self._engine, pieces, self._sampling, [instruction] * len(pieces)):
            self._cut |= segment.cut
            yield from self._write(field, join_clauses([self._texts[field], segment.text]))

    def _write(self, field: str, so_far: str) -> Iterator[Event]:
        if new := so_far[len(self._texts[field]) :]:
            self._texts[field] += new
            yield Event(text=new) if field == "text" else Event(transcript=new)

    def _say(self, audio: np.ndarray) -> Event:
        self._audio.append(audio)
        return Event(audio=audio)
