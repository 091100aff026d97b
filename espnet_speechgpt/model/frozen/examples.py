"""What speech layers and a frozen LLM's adapter learn from: tables with an example a line."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.corpus.tables import IndexedTable, write_table

HEARD, SPOKEN, LEXICON, TURNS = "heard", "spoken", "lexicon", "turns"


class HeardExample(NamedTuple):
    letters: str  # `Alphabet.spelled`
    units: list[int]  # each frame's streams in turn


class SpokenExample(NamedTuple):
    text: str  # as the LLM reads it
    letters: str  # `Alphabet.to_say`
    phones: list[int]  # of all its words, from 1; or none, if the lexicon lacks one
    voice: int
    units: list[int]  # one a frame


class Pronunciation(NamedTuple):
    letters: str
    phones: list[int]


class TurnExample(NamedTuple):
    history: Sequence[Sequence[str]]  # each earlier question with its answer
    question: str
    answer: str
    system: str | None = None  # in place of the model's


def write_examples(path: Path, examples: Iterable[object]) -> int:
    """Returns their number."""
    path.parent.mkdir(exist_ok=True)
    write_table(path, ((str(n), json.dumps(each)) for n, each in enumerate(examples)))
    return len(IndexedTable(path))


class Examples[T]:
    """A table of examples of one kind, which repeats past its end."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self._table, self._kind = IndexedTable(path), kind

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> T:
        return self._kind(*json.loads(self._table[index % len(self)]))
