"""Answering questions with a frozen LLM, which writes the transcript and then the answer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

import numpy as np

from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.frozen_decoder import Ending
from espnet_speechgpt.engine.instructions import task_of
from espnet_speechgpt.engine.question import Answer, Question
from espnet_speechgpt.engine.reply import Event, Transcript
from espnet_speechgpt.engine.scheduler import Job
from espnet_speechgpt.engine.synthesis import CHUNK_GROWTH, ClauseStream, Voice
from espnet_speechgpt.model.frozen.connections import Written
from espnet_speechgpt.model.frozen.input_layers import Heard
from espnet_speechgpt.prompt.chat import Context
from espnet_speechgpt.prompt.conversation import Exchange, Task
from espnet_speechgpt.prompt.pieces import settled_words, split_clauses
from espnet_speechgpt.zoo.manifest import Sampling

FRAMES_A_TOKEN = 5  # at the least, even in fast speech
# The speech layers and the vocoder look about 14 characters ahead, so an answer needs a few more.
FIRST_CHARACTERS, UNSAID_CHARACTERS = 18, 14

type _Step = Transcript | Written | Ending


def frozen_answers(
    engine: Engine, questions: Sequence[Question], voice: Voice | None, sampling: Sampling
) -> Iterator[Event]:
    answers = [_Answer(engine, question, voice, sampling) for question in questions]
    for each in answers:
        yield from each.prepare()
    readers = engine.frozen.scheduler.run(each.job() for each in answers)
    for each, reader in zip(answers, readers, strict=True):
        yield from each.follow(reader)


class _Answer(Answer):
    _heard: Heard | None = None  # a recording that is short enough to hear at once
    _lead = ""  # the typed part of the user's message
    _asks = False

    def prepare(self) -> Iterator[Event]:
        engine, text, clip = self._engine, self._question.text, self._question.clip
        self._lead = f"{text}\n\n" if text and clip is not None else text or ""
        if clip is not None:
            pieces = engine.speech_in(clip)
            if text and pieces and task_of(text, engine.manifest) == Task.ASR:
                self._has_transcript = False
                yield from self._transcribe(pieces, "text")
                return
            if len(pieces) == 1:
                self._heard = engine.frozen.hear(engine.streams(pieces[0].samples))
            else:
                yield from self._transcribe(pieces, "transcript")
            if not pieces:  # any answer to noise would be made up
                return
        self._asks, chat = True, engine.frozen.runner.lm.chat
        if self._question.history:
            alone = len(chat.prompt(self._context(), "").ids)

            def size(turn: Exchange) -> int:
                return len(chat.prompt(Context(self._context().system, [turn]), "").ids) - alone

            asked = len(chat.encode_text(self._lead + self._texts["transcript"]))
            asked += len(self._heard.states) // FRAMES_A_TOKEN if self._heard else 0
            yield from self._read_history(
                engine.frozen.context(self._sampling) - alone - asked, size
            )
            self._join_unanswered()

    def _join_unanswered(self) -> None:
        """Put a question that got no answer before the next, or the LLM learns to say nothing."""
        turns, self._history, unanswered = self._history, [], ""
        for question, answer in turns:
            if answer:
                self._history.append(Exchange(unanswered + question, answer))
            unanswered = "" if answer else f"{unanswered}{question}\n\n"
        self._lead = unanswered + self._lead

    def _context(self) -> Context:
        system = self._question.system
        return Context(
            self._engine.folder.lm_config.system if system is None else system, self._history
        )

    def job(self) -> Job[_Step]:
        """The LLM's work. If no word was heard, it is asked nothing."""
        decoder, context, words = self._engine.frozen, self._context(), self._texts["transcript"]
        if self._heard:
            transcript = yield from decoder.transcribe(
                self._heard, context, self._lead, self._sampling
            )
            yield transcript
            words = transcript.text
        if self._asks and (words or not self._has_transcript):
            prompt = decoder.prompt(context, self._lead, words, self._heard)
            yield from decoder.write(prompt, self._sampling)

    def follow(self, reader: Iterator[_Step | None]) -> Iterator[Event]:
        """Write the answer, and say it as it comes."""
        written, usage = None, None
        speech = self._voice and _Speech(self._engine, self._voice)
        for step in reader:
            match step:
                case None:
                    yield Event()
                case Transcript():
                    self._cut |= step.cut
                    for event in self._write("transcript", step.text):
                        yield replace(event, surprise=step.surprise)
                case Ending():
                    self._cut, usage = self._cut or step.cut, step.usage
                case _:
                    yield from self._write("text", (written := step).text)
                    yield from starmap(self._say, speech.follow(written) if speech else ())
        if written and speech:
            yield from starmap(self._say, speech.say_up_to(len(written.text), written))
        yield from self.finish(usage, bool(self._audio))


class _Speech:
    """Says a growing answer: each clause once the next has begun, and the first even sooner.

    Each method yields (audio, about where it ends in the text).
    """

    def __init__(self, engine: Engine, voice: Voice) -> None:
        self._new_clause = partial(ClauseStream, engine, voice)
        self._clause, self._said = self._new_clause(), 0  # characters before it
        self._begun = 0  # the characters that the first clause's start was last made of
        self._next_try = FIRST_CHARACTERS if voice.chunk_units else math.inf

    def follow(self, written: Written) -> Iterator[tuple[np.ndarray, int]]:
        while (clauses := split_clauses(written.text[self._said :]))[1:]:
            end = written.text.index(clauses[0], self._said) + len(clauses[0])
            yield from self.say_up_to(max(end, self._begun), written)
        if not self._said and len(words := settled_words(written.text)) >= self._next_try:
            self._begun, self._next_try = len(words), len(words) * CHUNK_GROWTH
            for audio in self._clause.begin(written._replace(text=words)):
                yield audio, max(1, len(words) - UNSAID_CHARACTERS)

    def say_up_to(self, end: int, written: Written) -> Iterator[tuple[np.ndarray, int]]:
        text, ends = written.text[self._said : end], [n - self._said for n in written.ends]
        for audio in self._clause.finish(written._replace(text=text, ends=ends)):
            yield audio, end
        self._clause, self._said = self._new_clause(), end
