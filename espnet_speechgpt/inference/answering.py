"""Answering a question, as a stream or in a batch. Both take the same steps, so they agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from espnet_speechgpt.corpus.pauses import Piece
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.inference.engine import Engine
from espnet_speechgpt.inference.instructions import task_of
from espnet_speechgpt.inference.memory import Memory
from espnet_speechgpt.inference.reply import Event, Reply, Usage, final_reply
from espnet_speechgpt.inference.streams import Speaker, Voice, hear, speak
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASK_FOR,
    SPEECH,
    Exchange,
    Request,
    Span,
    Task,
    spans,
)
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.prompt.pieces import join_clauses
from espnet_speechgpt.zoo.manifest import Sampling


@dataclass(frozen=True)
class Question:
    """Typed or spoken. With both, the text is an instruction about the clip."""

    text: str | None = None
    clip: np.ndarray | None = None
    history: Sequence[Exchange] = ()


def stream_answer(
    engine: Engine, question: Question, voice: Voice | None, sampling: Sampling, memory: Memory
) -> Iterator[Event]:
    """The answer is spoken if there is a `voice`."""
    answer, usage = _Answer(engine, question, voice, sampling), None
    yield from answer.prepare()
    if answer.request:
        for (grammar,) in engine.decoder.steps([answer.request], sampling, memory=memory):
            yield from answer.follow(grammar)
            if answer.is_spoken_apart:
                break
        usage = Usage(memory.prompt_tokens, memory.reused_tokens, grammar.used)
    yield from answer.finish(usage)


def answer_all(
    engine: Engine, questions: Sequence[Question], voice: int | None, sampling: Sampling
) -> list[Reply]:
    whole_spans = None if voice is None else Voice(voice, None)
    answers = [_Answer(engine, question, whole_spans, sampling) for question in questions]
    for answer in answers:
        list(answer.prepare())
    groups = engine.decode([[a.request] if a.request else [] for a in answers], sampling)
    return [
        final_reply(chain(*map(answer.follow, group), answer.finish()))
        for answer, group in zip(answers, groups, strict=True)
    ]


def history_room(engine: Engine, sampling: Sampling) -> int:
    """In tokens, if the question leaves as many."""
    given = sampling.max_history
    return engine.manifest.history_tokens if given is None else given


class _Answer:
    """One reply in the making. Each method yields what it adds."""

    def __init__(
        self, engine: Engine, question: Question, voice: Voice | None, sampling: Sampling
    ) -> None:
        self._engine, self._question, self._sampling = engine, question, sampling
        self._voice = voice
        self._speaker = Speaker(engine, voice) if voice else None  # of a reply that holds speech
        self._has_transcript = question.clip is not None
        self._texts = {"transcript": "", "text": ""}  # by `Event`'s field
        self._audio: list[np.ndarray] = []
        self._cut = False
        self.request: Request | None = None  # what is left for the LM after `prepare`
        self.is_spoken_apart = False  # as a TTS task, once its text is whole

    def prepare(self) -> Iterator[Event]:
        engine, text, clip = self._engine, self._question.text, self._question.clip
        task = CHAIN_TASK_FOR[clip is not None, self._voice is not None]
        if text is not None and clip is not None:
            task, self._speaker = task_of(text, engine.manifest), None
            if self._voice:
                engine.require(Task.TTS)
        engine.require(task)
        if clip is None:
            self._ask(task, spans(text=text or ""))
        elif not (pieces := engine.speech_in(clip)):  # any answer to noise would be made up
            self._speaker = None
        elif task == Task.ASR:
            self._has_transcript = False
            yield from self._transcribe(pieces, "text", text)
        elif len(pieces) == 1:
            typed = spans(instruction=text) if text else []
            self._ask(task, typed + spans(speech=engine.units(pieces[0].samples)))
        elif text:
            raise RequestError(
                f"this model takes at most {engine.piece_seconds:.1f} s of speech with an "
                "instruction: shorten the recording"
            )
        else:  # too long to hear at once, so it is asked as its transcript
            yield from self._transcribe(pieces, "transcript")
            if transcript := self._texts["transcript"]:
                self._ask(CHAIN_TASK_FOR[False, self._voice is not None], spans(text=transcript))
            else:
                self._speaker = None

    def _ask(self, task: Task, prompt: list[Span]) -> None:
        engine, request = self._engine, Request(task, prompt)
        engine.require(task)
        # History gives way to the question, and to the longest reply that the model has seen.
        template = engine.decoder.template
        spare = engine.decoder.context(self._sampling) - len(template.prompt(request))
        room = min(history_room(engine, self._sampling), spare - engine.manifest.reply_tokens)
        self.request = request._replace(history=template.recalled(self._question.history, room))

    def follow(self, grammar: ReplyGrammar) -> Iterator[Event]:
        yield from self._write("transcript", grammar.text("transcript"))
        yield from self._write("text", grammar.text("answer"))
        if self._speaker and not self._engine.decoder.template.interleaved:
            written = [span.content for span in grammar.spans if span.name == "answer"]
            longest = self._engine.manifest.piece_characters
            self.is_spoken_apart = bool(written) and len(written[0]) > longest
        self._cut |= any(not (slot == SPEECH and self.is_spoken_apart) for slot in grammar.cut)
        if self._speaker and not self.is_spoken_apart:
            yield from map(self._say, self._speaker.follow(grammar))

    def finish(self, usage: Usage | None = None) -> Iterator[Event]:
        text, transcript = self._texts["text"], self._texts["transcript"]
        if self._voice and (self.is_spoken_apart or not self._speaker):
            for audio, cut, _ in speak(self._engine, text, self._voice, self._sampling):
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
        for segment in hear(self._engine, pieces, self._sampling, instruction):
            self._cut |= segment.cut
            yield from self._write(field, join_clauses([self._texts[field], segment.text]))

    def _write(self, field: str, so_far: str) -> Iterator[Event]:
        if new := so_far[len(self._texts[field]) :]:
            self._texts[field] += new
            yield Event(text=new) if field == "text" else Event(transcript=new)

    def _say(self, audio: np.ndarray) -> Event:
        self._audio.append(audio)
        return Event(audio=audio)
