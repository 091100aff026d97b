"""Answering questions. A batch is the same stream of events as one question, collected."""

from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING

from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.instructions import task_of
from espnet_speechgpt.engine.question import Answer, Question
from espnet_speechgpt.engine.reply import Event, Usage
from espnet_speechgpt.engine.synthesis import StreamingVocoder, Voice
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.prompt.conversation import CHAIN_TASK_FOR, SPEECH, Request, Span, Task, spans
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.zoo.manifest import Sampling

if TYPE_CHECKING:
    from espnet_speechgpt.engine.decoder import Progress


def answer(
    engine: Engine, questions: Sequence[Question], voice: Voice | None, sampling: Sampling
) -> Iterator[Event]:
    """Yield the answers' events, with their replies in order, spoken if there is a `voice`.

    An empty event comes before each wait for the LM, so that a server can turn to others.
    """
    if engine.folder.frozen:
        from espnet_speechgpt.engine.frozen_answers import frozen_answers

        yield from frozen_answers(engine, questions, voice, sampling)
        return
    answers = [_Answer(engine, question, voice, sampling) for question in questions]
    for each in answers:
        yield from each.prepare()
    replies = engine.generate([a.request for a in answers if a.request], sampling)
    for each in answers:
        usage = (yield from each.follow(next(replies))) if each.request else None
        yield from each.finish(usage, bool(each.vocoder))


class _Answer(Answer):
    """A reply of a model that was trained in the paper's way."""

    def __init__(
        self, engine: Engine, question: Question, voice: Voice | None, sampling: Sampling
    ) -> None:
        super().__init__(engine, question, voice, sampling)
        self.vocoder = voice and StreamingVocoder(engine, voice)  # while the reply holds speech
        self.request: Request | None = None  # what is left for the LM after `prepare`

    def prepare(self) -> Iterator[Event]:
        engine, text, clip = self._engine, self._question.text, self._question.clip
        task = CHAIN_TASK_FOR[clip is not None, self._voice is not None]
        if text is not None and clip is not None:
            task, self.vocoder = task_of(text, engine.manifest), None
            if self._voice:
                engine.require(Task.TTS)
        engine.require(task)
        if clip is None:
            yield from self._ask(task, spans(text=text or ""))
        elif not (pieces := engine.speech_in(clip)):  # any answer to noise would be made up
            self.vocoder = None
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
                self.vocoder = None

    def _ask(self, task: Task, prompt: list[Span]) -> Iterator[Event]:
        """Set `request`, with as much of the history as fits."""
        engine, sampling = self._engine, self._sampling
        system = self._question.system if engine.manifest.takes_system else None
        request = Request(task, prompt, system=system)
        engine.require(task)
        template = engine.decoder.template
        spare = engine.decoder.context(sampling) - len(template.prompt(request))
        yield from self._read_history(spare, lambda turn: len(template.history([turn])))
        self.request = request._replace(history=tuple(self._history))

    def follow(self, steps: Iterator["Progress | None"]) -> Generator[Event, None, Usage | None]:
        usage = None
        for step in steps:
            if not step:
                yield Event()
                continue
            grammar, usage = step.grammar, Usage(*step[1:], step.grammar.used)
            yield from self._write("transcript", grammar.text("transcript"))
            yield from self._write("text", grammar.text("answer"))
            self._cut |= any(slot != SPEECH or self.vocoder for slot in grammar.cut)
            if self.vocoder and self._is_too_long_to_say(grammar):
                self.vocoder = None  # so it is spoken in pieces, as a TTS task
                break
            if self.vocoder:
                yield from map(self._say, self.vocoder.follow(grammar))
        return usage

    def _is_too_long_to_say(self, grammar: ReplyGrammar) -> bool:
        if self._engine.decoder.template.interleaved:
            return False
        limit = self._engine.manifest.piece_characters
        return any(span.name == "answer" and len(span.content) > limit for span in grammar.spans)
