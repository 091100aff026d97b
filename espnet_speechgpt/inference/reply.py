"""What the model gives back."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE, write_audio
from espnet_speechgpt.prompt.grammar import FinishReason


@dataclass(frozen=True)
class Reply:
    text: str | None = None  # what the model wrote or said
    audio: np.ndarray | None = field(default=None, repr=False)  # mono float32
    transcript: str | None = None  # of a spoken question
    finish_reason: FinishReason = "stop"  # `length` if a limit, not the model, ended any part
    sample_rate: int = SAMPLE_RATE

    def __str__(self) -> str:
        return self.text or ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audio as WAV, or as FLAC if the name says so."""
        if self.audio is None:
            raise ValueError("this reply has no audio to save")
        write_audio(Path(path), self.audio)
