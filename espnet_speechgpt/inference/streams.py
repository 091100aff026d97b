"""Text and audio, taken from a reply while it is being decoded."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import is_silent
from espnet_speechgpt.inference.engine import Engine
from espnet_speechgpt.inference.reply import Usage
from espnet_speechgpt.prompt.conversation import SPEECH, Task
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.vocoder.streaming import VocoderStream
from espnet_speechgpt.zoo.manifest import Sampling

CHUNK_UNITS = 20  # about half a second of speech


class Voice(NamedTuple):
    number: int  # among the vocoder's voices
    chunk_units: int | None = CHUNK_UNITS  # vocoded at once; None waits for a span's end


class Chunk(NamedTuple):
    audio: np.ndarray
    cut: bool  # a limit ended its sentence
    usage: Usage  # so far


class Segment(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    cut: bool  # by a limit


class Speaker:
    """Turns the speech spans of one reply into audio, each on its own."""

    def __init__(self, engine: Engine, voice: Voice) -> None:
        self._engine, self._voice = engine, voice
        self._spans = 0  # that are done
        self._start_span()

    def follow(self, grammar: ReplyGrammar) -> Iterator[np.ndarray]:
        """What is new since the last call."""
        for units in grammar.speeches()[self._spans :]:
            yield from self._vocode(units, last=True)
            self._spans += 1
            self._start_span()
        chunk, span = self._voice.chunk_units, grammar.open_span()
        if chunk and span and span.name == SPEECH and len(span.content) >= self._units + chunk:
            assert isinstance(span.content, list)
            yield from self._vocode(span.content, last=False)

    def _start_span(self) -> None:
        self._stream = VocoderStream(self._engine.vocoder.generator, self._voice.number)
        self._units = 0  # that the stream has seen

    def _vocode(self, units: list[int], last: bool) -> Iterator[np.ndarray]:
        self._units = len(units)
        if len(samples := self._engine.vocode_more(self._stream, units, last)):
            yield samples


def speak(engine: Engine, text: str, voice: Voice, sampling: Sampling) -> Iterator[Chunk]:
    """`Engine.synthesize`, in chunks."""
    engine.require(Task.TTS)
    requests = engine.to_speak(text, engine.manifest.instructions[Task.TTS])
    read = made = 0
    for request in requests:
        speaker = Speaker(engine, voice)
        read += len(engine.decoder.template.prompt(request))
        for (grammar,) in engine.decoder.steps([request], sampling):
            for audio in speaker.follow(grammar):
                yield Chunk(audio, bool(grammar.cut), Usage(read, 0, made + grammar.used))
        made += grammar.used
    if not requests:
        yield Chunk(engine.vocode([], voice.number), False, Usage())


def hear(
    engine: Engine, clip: np.ndarray, instruction: str, sampling: Sampling
) -> Iterator[Segment]:
    """`Engine.transcribe`, piece by piece."""
    engine.require(Task.ASR)
    end = 0
    for piece in engine.pieces(clip):
        start, end = end, end + len(piece)
        if not is_silent(piece):
            (grammar,) = engine.decoder([engine.to_transcribe(piece, instruction)], sampling)
            text = grammar.text("transcript")
            yield Segment(start / SAMPLE_RATE, end / SAMPLE_RATE, text, bool(grammar.cut))
