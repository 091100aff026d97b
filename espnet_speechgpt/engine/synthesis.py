"""Text or speech to speech."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.pauses import split_audio
from espnet_speechgpt.engine.engine import MIN_CONTINUATION, Engine
from espnet_speechgpt.engine.reply import Reply, Usage
from espnet_speechgpt.engine.scheduler import last
from espnet_speechgpt.model.frozen.connections import Written
from espnet_speechgpt.prompt.conversation import Request, Task, spans
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.prompt.pieces import split_clauses, split_text
from espnet_speechgpt.tokenizer.codebook import hop_length
from espnet_speechgpt.zoo.manifest import Sampling

CHUNK_UNITS = 40  # about a second of speech
# The first chunk is small, to be soon. Each lasts while the next is made, and larger ones spare
# the vocoder some of the context that it goes over again.
FIRST_CHUNK_UNITS, CHUNK_GROWTH = 9, 1.5
FIRST_CHUNK_FRAMES = 12  # of a clause that is still being written: well past its opening silence
RESYNTHESIS_SECONDS = 30
# Having nothing to say, as about a silent recording, still gives a file that plays.
NOTHING_SECONDS = 0.1
log = logging.getLogger(__name__)


class Voice(NamedTuple):
    number: int  # among the model's voices
    chunk_units: int | None = CHUNK_UNITS  # the most vocoded at once; None waits for a span's end


class Chunk(NamedTuple):
    audio: np.ndarray
    cut: bool  # a limit ended its sentence
    usage: Usage  # so far


class StreamingVocoder:
    """Turns the speech spans of one reply into audio while they are decoded, each on its own."""

    def __init__(self, engine: Engine, voice: Voice) -> None:
        self._new_stream = partial(engine.vocoder_stream, voice.number)
        self._stream, self._max_chunk = self._new_stream(), voice.chunk_units
        self._spans = 0  # that are done
        self._emitted = 0  # units of the open one whose audio is sure to be out
        self._chunk = min(FIRST_CHUNK_UNITS, voice.chunk_units or 0)

    def follow(self, grammar: ReplyGrammar) -> Iterator[np.ndarray]:
        """Yield the audio that is new since the last call."""
        for units in grammar.speeches()[self._spans :]:
            yield self._stream.advance(units, last=True)
            self._stream, self._spans, self._emitted = self._new_stream(), self._spans + 1, 0
        if self._max_chunk and (units := grammar.open_speech()):
            ready = len(units) - self._stream.lookahead
            if ready >= self._emitted + self._chunk:
                self._emitted = ready
                self._chunk = min(self._max_chunk, math.ceil(self._chunk * CHUNK_GROWTH))
                yield self._stream.advance(units, last=False)


def tts_requests(engine: Engine, text: str, instruction: str | None = None) -> list[Request]:
    """A request for each piece of `text`, with its numbers in words."""
    manifest = engine.manifest
    read = partial(manifest.normalizer.to_read, normalized=manifest.normalize_text)
    instruction = instruction or manifest.instructions[Task.TTS]
    pieces = split_text(text, manifest.piece_characters, read)
    return [Request(Task.TTS, spans(instruction=instruction, text=piece)) for piece in pieces]


def speak(
    engine: Engine,
    texts: Sequence[str],
    voice: Voice,
    sampling: Sampling,
    instructions: Sequence[str | None] = (None,),
) -> Iterator[Iterator[Chunk | None]]:
    """Yield each text's speech in chunks, with None before each wait for the LM.

    A voice that waits for whole spans allows batches.
    """
    if engine.folder.frozen:
        return (_or_nothing(_read_aloud(engine, text, voice)) for text in texts)
    engine.require(Task.TTS)
    groups = [tts_requests(engine, *pair) for pair in zip(texts, instructions, strict=True)]
    replies = engine.generate(chain(*groups), sampling, streaming=bool(voice.chunk_units))

    def chunks(requests: list[Request]) -> Iterator[Chunk | None]:
        usage = Usage()
        for _, steps in zip(requests, replies, strict=False):
            vocoder, before = StreamingVocoder(engine, voice), usage
            for step in steps:
                if not step:
                    yield None
                    continue
                reply = step.grammar
                usage = Usage(before.prompt + step.prompt_tokens, 0, before.reply + reply.used)
                for audio in vocoder.follow(reply):
                    yield Chunk(audio, bool(reply.cut), usage)

    return (_or_nothing(chunks(requests)) for requests in groups)


def _or_nothing(chunks: Iterator[Chunk | None]) -> Iterator[Chunk | None]:
    has_audio = False
    for chunk in chunks:
        has_audio |= bool(chunk)
        yield chunk
    if not has_audio:
        yield Chunk(np.zeros(int(NOTHING_SECONDS * SAMPLE_RATE), np.float32), False, Usage())


def _read_aloud(engine: Engine, text: str, voice: Voice) -> Iterator[Chunk]:
    """A text through the output layers, with no LLM. Usage counts its characters, and frames."""
    alphabet, frames = engine.frozen.output_layers.alphabet, 0
    if unknown := alphabet.lacks(text):
        log.warning("this model can't say these letters, and leaves them out: %s", unknown[:40])
    for clause in filter(alphabet.to_say, split_clauses(text)):
        for audio in ClauseStream(engine, voice).finish(Written(clause)):
            frames += len(audio) // hop_length(engine.folder.codebook.frame_rate)
            yield Chunk(audio, False, Usage(len(text), 0, frames))


class ClauseStream:
    """The audio of one clause of a frozen LLM's, in chunks. It may start before the clause ends."""

    def __init__(self, engine: Engine, voice: Voice) -> None:
        self._say = partial(engine.frozen.say, voice=engine.folder.voices[voice.number])
        self._stream, self._chunk = engine.vocoder_stream(voice.number), voice.chunk_units
        self._frames = 0  # that the vocoder has been given

    def begin(self, words: Written) -> Iterator[np.ndarray]:
        """Yield what is sure of the audio, given the clause's first words."""
        frames = self._say(words, is_whole=False)
        least = self._stream.frame_lookahead + FIRST_CHUNK_FRAMES
        if frames is not None and len(frames) >= max(least, self._frames + 1):
            self._frames = len(frames)
            yield self._stream.advance_frames(frames, last=False)

    def finish(self, clause: Written) -> Iterator[np.ndarray]:
        """Yield the rest."""
        if (frames := self._say(clause)) is None:
            return
        step = self._chunk or len(frames)
        for end in range(step + (self._frames or self._stream.lookahead), len(frames), step):
            yield self._stream.advance_frames(frames[:end], last=False)
        yield self._stream.advance_frames(frames, last=True)


def synthesize(
    engine: Engine,
    texts: Sequence[str],
    instructions: Sequence[str | None],
    voice: int,
    sampling: Sampling,
) -> Iterator[Reply]:
    streams = speak(engine, texts, Voice(voice, None), sampling, instructions)
    for text, chunks in zip(texts, streams, strict=True):
        audio, cuts, _ = zip(*filter(None, chunks), strict=True)
        yield Reply(text, np.concatenate(audio), finish_reason="length" if any(cuts) else "stop")


def resynthesize(engine: Engine, clip: np.ndarray, voice: int) -> Reply:
    pieces = split_audio(clip, RESYNTHESIS_SECONDS)
    return Reply(audio=engine.vocode(map(engine.units, pieces), voice))


def continue_speech(engine: Engine, clip: np.ndarray, voice: int, sampling: Sampling) -> Reply:
    engine.require(Task.CONTINUATION)
    *earlier, ending = map(engine.units, split_audio(clip, engine.piece_seconds))
    request = Request(Task.CONTINUATION, [], tuple(ending))
    reply = last(next(engine.decoder.generate([request], sampling, MIN_CONTINUATION))).grammar
    audio = engine.vocode([*earlier, ending + reply.speeches()[0]], voice)
    return Reply(audio=audio, finish_reason=reply.finish_reason)
