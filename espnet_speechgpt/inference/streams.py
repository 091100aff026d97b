"""Text and audio, taken from a reply while it is being decoded."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import Piece
from espnet_speechgpt.inference.engine import Engine
from espnet_speechgpt.inference.reply import Usage
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.vocoder.streaming import VocoderStream
from espnet_speechgpt.zoo.manifest import Sampling

CHUNK_UNITS = 40  # about a second of speech
# The first chunk is small, to be soon. Each lasts while the next is made, and larger ones spare
# the vocoder some of the context that it goes over again.
FIRST_CHUNK_UNITS, CHUNK_GROWTH = 9, 1.5


class Voice(NamedTuple):
    number: int  # among the vocoder's voices
    chunk_units: int | None = CHUNK_UNITS  # the most vocoded at once; None waits for a span's end


class Chunk(NamedTuple):
    audio: np.ndarray
    cut: bool  # a limit ended its sentence
    usage: Usage  # so far


class Segment(NamedTuple):
    start: float  # seconds
    end: float
    text: str
    cut: bool  # by a limit
    tokens: list[int]
    score: float  # their log-probability, with that of the transcript's end
    voice_probability: float


class Speaker:
    """Turns the speech spans of one reply into audio, each on its own."""

    def __init__(self, engine: Engine, voice: Voice) -> None:
        self._engine, self._voice = engine, voice
        self._spans = 0  # that are done
        self._settled = 0  # units of the open one whose audio is sure to be out
        self._chunk = min(FIRST_CHUNK_UNITS, voice.chunk_units or 0)
        self._start_span()

    def follow(self, grammar: ReplyGrammar) -> Iterator[np.ndarray]:
        """What is new since the last call."""
        for units in grammar.speeches()[self._spans :]:
            yield self._engine.vocode_more(self._stream, units, last=True)
            self._spans += 1
            self._start_span()
        most, span = self._voice.chunk_units, grammar.open_span()
        if most and span and isinstance(so_far := span.content, list):
            settled = len(so_far) - self._stream.lookahead
            if settled >= self._settled + self._chunk:
                self._settled = settled
                self._chunk = min(most, math.ceil(self._chunk * CHUNK_GROWTH))
                yield self._engine.vocode_more(self._stream, so_far, last=False)

    def _start_span(self) -> None:
        vocoder, number = self._engine.vocoder(self._voice.number)
        self._stream = VocoderStream(vocoder.generator, number)
        self._settled = 0


def speak(engine: Engine, text: str, voice: Voice, sampling: Sampling) -> Iterator[Chunk]:
    """`Engine.synthesize`, in chunks."""
    requests = engine.to_speak(text, engine.manifest.instructions[Task.TTS])
    read = made = 0
    for request in requests:
        engine.require(request.task)
        speaker = Speaker(engine, voice)
        read += len(engine.decoder.template.prompt(request))
        for (grammar,) in engine.decoder.steps([request], sampling):
            for audio in speaker.follow(grammar):
                yield Chunk(audio, bool(grammar.cut), Usage(read, 0, made + grammar.used))
        made += grammar.used
    if not requests:
        yield Chunk(engine.vocode([], voice.number), False, Usage())


def hear(
    engine: Engine, pieces: Iterable[Piece], sampling: Sampling, instruction: str | None = None
) -> Iterator[Segment]:
    """`Engine.transcribe`, piece by piece."""
    engine.require(Task.ASR)
    instruction = instruction or engine.manifest.instructions[Task.ASR]
    for samples, first, voice_probability in pieces:
        (grammar,) = engine.decoder([engine.to_transcribe(samples, instruction)], sampling)
        text = grammar.text("transcript")
        start, end = first / SAMPLE_RATE, (first + len(samples)) / SAMPLE_RATE
        tokens = engine.decoder.template.vocabulary.encode_words(text)
        yield Segment(
            start, end, text, bool(grammar.cut), tokens, grammar.transcript_score, voice_probability
        )
