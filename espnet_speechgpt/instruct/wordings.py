"""The pools of instructions for ASR and TTS."""

from pathlib import Path
from typing import Self

from pydantic import Field

from espnet_speechgpt.corpus.numbers import base_language
from espnet_speechgpt.settings import Settings, read_yaml

_FOLDER = Path(__file__).with_name("languages")


class Wordings(Settings):
    asr: list[str] = Field(min_length=1)
    tts: list[str] = Field(min_length=1)
    # Never trained on: evaluation uses them to see whether new instructions are followed.
    asr_held_out: list[str] = Field(default_factory=list)
    tts_held_out: list[str] = Field(default_factory=list)

    @classmethod
    def load(cls, path: Path | None = None, language: str | None = None) -> Self:
        """Read a file, or else those that come with the package: the language's, or English."""
        own = (_FOLDER / f"{code}.yaml" for code in (base_language(language), "en"))
        path = path or next(filter(Path.is_file, own))
        wordings = cls.parse(read_yaml(path), path)
        held_out = {*wordings.asr_held_out, *wordings.tts_held_out}
        if both := held_out.intersection(wordings.asr + wordings.tts):
            raise ValueError(f"{path}: {min(both)!r} is both held out and trained on")
        return wordings
