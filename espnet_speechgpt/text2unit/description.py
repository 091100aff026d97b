"""What a text-to-unit model knows of its data: its text pieces, and how long speech runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sentencepiece import SentencePieceProcessor

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.settings import Settings

FORMAT_VERSION = 1
FILE, PIECES = "text2unit.json", "pieces.model"


class Facts(Settings):
    codebook: str  # its fingerprint
    num_units: int
    normalizer: Normalizer
    aligned: bool
    units_per_character: float
    longest_text: int  # characters
    deduplicated: bool = True  # its units never repeat
    pairs: str  # the fingerprint of the training pairs


@dataclass(frozen=True)
class Description:
    facts: Facts
    pieces: SentencePieceProcessor

    @classmethod
    def read(cls, folder: Path) -> Self:
        facts = Facts.parse(read_versioned(folder / FILE, FORMAT_VERSION), folder / FILE)
        return cls(facts, SentencePieceProcessor(model_proto=(folder / PIECES).read_bytes()))

    def sizes(self) -> dict[str, int | bool]:
        """The Transformer's arguments that the data fixes."""
        fixed = self.facts.model_dump(include={"num_units", "aligned"})
        return fixed | {"num_pieces": len(self.pieces)}

    def write(self, folder: Path) -> None:
        (folder / PIECES).write_bytes(self.pieces.serialized_model_proto())
        write_versioned(folder / FILE, FORMAT_VERSION, self.facts.model_dump(mode="json"))


def encode(pieces: SentencePieceProcessor, normalized: str) -> list[int]:
    return [*pieces.encode(normalized), pieces.eos_id()]
