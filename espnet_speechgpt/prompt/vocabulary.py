"""Token ids: the backbone's own, then one for each unit, then the template's markers."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.settings import parse_as
from espnet_speechgpt.tokenizer.codebook import check_units

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layout:
    first_unit: int  # the size of the backbone's table, which may exceed its tokenizer's
    num_units: int
    markers: list[str]
    start: list[int]  # what the backbone expects before any text
    codebook: str  # the fingerprint
    pruned: bool = False  # the backbone's tokens were cut down to a corpus

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "vocabulary.json"
        return parse_as(cls, read_versioned(path, FORMAT_VERSION), path)


class Vocabulary:
    def __init__(self, tokenizer_json: str, layout: Layout) -> None:
        self.layout = layout
        self._tokenizer_json = tokenizer_json
        self.unit_ids = range(layout.first_unit, layout.first_unit + layout.num_units)
        self.marker_ids = {name: self.unit_ids.stop + n for n, name in enumerate(layout.markers)}
        self.size = self.unit_ids.stop + len(layout.markers)

        # Text goes through a tokenizer that has no special tokens, so it can't spell one.
        description = json.loads(tokenizer_json)
        self._special = {token["id"]: token["content"] for token in description["added_tokens"]}
        self.special_ids = {name: id for id, name in self._special.items()}
        model, names = description["model"], set(self._special.values())
        model["merges"] = [pair for pair in model["merges"] if "".join(pair) not in names]
        self._tokenizer = Tokenizer.from_str(
            json.dumps(description | {"added_tokens": [], "truncation": None, "padding": None})
        )
        self.text_ids = sorted(set(model["vocab"].values()) - set(self._special))
        # SentencePiece starts a word by itself; byte-level tokenizers need the space.
        self._word_start = "" if self.decode(self.encode("a") * 2) == "a a" else " "

    @property
    def fingerprint(self) -> str:
        return fingerprint([self._tokenizer_json, asdict(self.layout)])

    @classmethod
    def load(cls, folder: Path) -> Self:
        layout = Layout.read(folder)
        return cls((folder / "tokenizer.json").read_text(encoding="utf-8"), layout)

    def save(self, folder: Path) -> None:
        write_versioned(folder / "vocabulary.json", FORMAT_VERSION, asdict(self.layout))
        (folder / "tokenizer.json").write_text(self._tokenizer_json, encoding="utf-8")

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def encode_words(self, text: str) -> list[int]:
        """Encode text as the backbone saw it in pre-training: after a space."""
        # Text that looks the same should read the same, whichever program it was typed in.
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        return self.encode(self._word_start + text.strip())

    def encode_ending(self, text: str) -> list[int]:
        """Encode text that follows a word with no space between."""
        return self.encode(f"0{text}")[len(self.encode("0")) :]  # a digit joins nothing

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids).strip()

    def encode_units(self, units: list[int]) -> list[int]:
        check_units(units, self.layout.num_units)
        return [self.layout.first_unit + unit for unit in units]

    def decode_units(self, ids: list[int]) -> list[int]:
        return [id - self.layout.first_unit for id in ids]

    def show(self, ids: Iterable[int]) -> str:
        """Any ids as text for a person to read."""
        names = self._special | {id: name for name, id in self.marker_ids.items()}
        names |= {id: f"<{unit}>" for unit, id in enumerate(self.unit_ids)}
        runs = ((named, list(run)) for named, run in groupby(ids, names.__contains__))
        decode = self._tokenizer.decode
        return "".join("".join(names[id] for id in r) if named else decode(r) for named, r in runs)
