"""How unit-text pairs are made ready for text-to-unit."""

from typing import Literal

from pydantic import Field, PositiveInt

from espnet_speechgpt.settings import Settings


class PairSettings(Settings):
    piece_type: Literal["unigram", "bpe", "char"] = "unigram"  # sentencepiece's
    num_pieces: PositiveInt = 1000  # at most, but every character gets one
    speakers: list[str] = Field(default_factory=list)  # by default, all
    aligned: bool = False  # mark which piece each unit says; it helps on a small corpus
