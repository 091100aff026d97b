"""The pools of instructions for ASR and TTS."""

from pathlib import Path
from typing import Self

from pydantic import Field

from espnet_speechgpt.settings import Settings, read_yaml


class Wordings(Settings):
    asr: list[str] = Field(min_length=1)
    tts: list[str] = Field(min_length=1)
    # Never trained on: evaluation uses them to see whether new instructions are followed.
    asr_held_out: list[str] = Field(default_factory=list)
    tts_held_out: list[str] = Field(default_factory=list)

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        path = path or Path(__file__).with_name("wordings.yaml")
        wordings = cls.parse(read_yaml(path), path)
        held_out = {*wordings.asr_held_out, *wordings.tts_held_out}
        if both := held_out.intersection(wordings.asr + wordings.tts):
            raise ValueError(f"{path}: {min(both)!r} is both held out and trained on")
        return wordings
