"""What the model gives back."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE, write_audio
from espnet_speechgpt.prompt.grammar import FinishReason


class Usage(NamedTuple):
    """Token counts. A unit is one token."""

    prompt: int = 0
    reused: int = 0  # of the prompt's, those that the prefix cache held
    reply: int = 0


class Transcript(NamedTuple):
    text: str
    tokens: list[int]
    score: float  # the tokens' log-probability, with that of the transcript's end
    cut: bool  # by a limit
    surprise: float = 0.0  # a frozen LLM's, in nats, that the message ends there


@dataclass(frozen=True)
class Reply:
    text: str | None = None  # what the model wrote or said
    audio: np.ndarray | None = field(default=None, repr=False)  # mono float32
    transcript: str | None = None  # of a spoken question
    finish_reason: FinishReason = "stop"  # `length` if a limit, not the model, ended any part
    sample_rate: int = SAMPLE_RATE
    usage: Usage | None = field(default=None, repr=False)  # of an answer to a question

    @property
    def heard_nothing(self) -> bool:
        """Whether the question was a recording without speech, and so has no answer."""
        return self.transcript == "" and not self.text

    def __str__(self) -> str:
        return self.text or ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audio as the name says: WAV, FLAC, MP3, Ogg Vorbis or Opus."""
        if self.audio is None:
            raise ValueError("this reply has no audio to save")
        write_audio(Path(path), self.audio)


@dataclass(frozen=True)
class Event:
    """The next piece of a streamed reply. One of the first four fields is set."""

    transcript: str | None = None
    text: str | None = None
    audio: np.ndarray | None = field(default=None, repr=False)
    reply: Reply | None = None  # the last event: all the pieces together
    sample_rate: int = SAMPLE_RATE
    clause_end: int = 0  # with `audio`: where its clause ends in the answer's text
    surprise: float = 0.0  # with `transcript`: the LLM's, in nats, that the question ends there

    def __bool__(self) -> bool:
        """An empty one is only a moment at which a server can turn to others."""
        parts = self.transcript, self.text, self.audio, self.reply
        return any(part is not None for part in parts)


def final_replies(events: Iterable[Event]) -> list[Reply]:
    return [event.reply for event in events if event.reply]
