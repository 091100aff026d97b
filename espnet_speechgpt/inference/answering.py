"""Answering a question, as a stream or in a batch. Both take the same steps, so they agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from espnet_speechgpt.corpus.pauses import trim_pauses
from espnet_speechgpt.inference.engine import Engine
from espnet_speechgpt.inference.memory import Memory
from espnet_speechgpt.inference.reply import Event, Reply, Usage, final_reply
from espnet_speechgpt.inference.streams import Speaker, Voice, hear, speak
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASK_FOR,
    SPEECH,
    Exchange,
    Request,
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
        self._voice, self._speaker = voice, Speaker(engine, voice) if voice else None
        self._texts = {"transcript": "", "text": ""}  # by `Event`'s field
        self._audio: list[np.ndarray] = []
        self._cut = False
        self.request: Request | None = None  # what is left for the LM after `prepare`
        self.is_spoken_apart = False  # as a TTS task, once its text is whole

    def prepare(self) -> Iterator[Event]:
        engine, text, clip = self._engine, self._question.text, self._question.clip
        if text is not None and clip is not None:
            yield from self._transcribe(clip, text, "text")
            self.is_spoken_apart = self._voice is not None
            return
        engine.require(CHAIN_TASK_FOR[clip is not None, self._voice is not None])
        # A microphone is open before and after the question, which a corpus's clips are not.
        clip = None if clip is None else trim_pauses(clip)
        if clip is None:
            prompt = spans(text=text or "")
        elif len(engine.pieces(clip)) == 1:
            prompt = spans(speech=engine.units(clip))
        else:  # too long to hear at once, so it is asked as its transcript
            yield from self._transcribe(clip, engine.manifest.instructions[Task.ASR], "transcript")
            prompt = spans(text=self._texts["transcript"])
            if not self._texts["transcript"]:  # no model has been asked an empty text
                prompt = spans(speech=engine.units(engine.pieces(clip)[0]))
        request = Request(CHAIN_TASK_FOR[prompt[0].name == SPEECH, self._voice is not None], prompt)
        engine.require(request.task)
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
        if self._voice and self.is_spoken_apart:
            for audio, cut, _ in speak(self._engine, text, self._voice, self._sampling):
                self._cut |= cut
                yield self._say(audio)
        reply = Reply(
            text,
            np.concatenate(self._audio) if self._audio else None,
            transcript if self._question.text is None else None,
            "length" if self._cut else "stop",
            usage=usage,
        )
        yield Event(reply=reply)

    def _transcribe(self, clip: np.ndarray, instruction: str, field: str) -> Iterator[Event]:
        for segment in hear(self._engine, clip, instruction, self._sampling):
            self._cut |= segment.cut
            yield from self._write(field, join_clauses([self._texts[field], segment.text]))

    def _write(self, field: str, so_far: str) -> Iterator[Event]:
        if new := so_far[len(self._texts[field]) :]:
            self._texts[field] += new
            yield Event(text=new) if field == "text" else Event(transcript=new)

    def _say(self, audio: np.ndarray) -> Event:
        self._audio.append(audio)
        return Event(audio=audio)
