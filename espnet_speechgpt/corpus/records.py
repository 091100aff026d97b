"""JSON records, one at a time, from JSON Lines or from an array too large to load."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.corpus.containers import TABLE_SUFFIXES, table_records
from espnet_speechgpt.corpus.text import check_decoded, open_text, suffix_of

CHUNK = 1 << 20  # characters read at once
MAX_RECORD = 1 << 25
_BETWEEN = re.compile(r"[\s,\ufeff]*")
_decode = json.JSONDecoder().raw_decode


def read_records(path: Path, under: str | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each record with the line that it starts on.

    With `under`, the file is one object, and the records are its array of that name. In a Parquet
    or Arrow file, they are the rows.
    """
    if suffix_of(path) in TABLE_SUFFIXES:
        yield from enumerate(table_records(path), 1)
        return
    with open_text(path) as file:
        window = _Window(file, path)
        if under:
            window.pass_over(re.compile(rf'"{under}"\s*:\s*(?=\[)'), f'an array named "{under}"')
        in_array = False
        while first := window.next_character():
            if first == ("]" if in_array else "["):
                window.advance(window.position + 1)
                if in_array and under:
                    return
                in_array = not in_array
            else:
                yield window.line, window.record()
        if in_array:
            raise ValueError(f"{path}:{window.line}: the file ends inside its JSON array")


class _Window:
    """The part of the file that has been read and not yet parsed."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._text = file, path, ""
        self.position, self.line = 0, 1

    def advance(self, position: int) -> None:
        self.line += self._text.count("\n", self.position, position)
        self.position = position

    def next_character(self) -> str:
        while True:
            between = _BETWEEN.match(self._text, self.position)
            assert between
            self.advance(between.end())
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def pass_over(self, pattern: re.Pattern[str], wanted: str) -> None:
        while not (match := pattern.search(self._text)):
            if not self._read_more():
                raise ValueError(f"{self._path}: expected {wanted}")
        self.advance(match.end())

    def record(self) -> Any:
        while True:
            try:
                record, end = _decode(self._text, self.position)
            except json.JSONDecodeError as error:
                # A string can't span lines, so a fault before the last line read is a real one.
                if "\n" not in self._text[error.pos :] and self._read_more():
                    continue
                cause = error.msg.removesuffix(" at").lower()
                line = self.line + self._text.count("\n", self.position, error.pos)
                place = "" if line == self.line else f", noticed on line {line}"
                raise ValueError(
                    f"{self._path}:{self.line}: not a whole JSON record ({cause}{place})"
                ) from None
            except RecursionError:
                raise ValueError(f"{self._path}:{self.line}: nested too deeply") from None
            self.advance(end)
            return record

    def _read_more(self) -> bool:
        unparsed = self._text[self.position :]
        if len(unparsed) > MAX_RECORD:
            raise ValueError(f"{self._path}:{self.line}: no record ends in {MAX_RECORD} characters")
        if not (more := self._file.read(max(CHUNK, len(unparsed)))):
            return False
        check_decoded(more, self._path, self.line + unparsed.count("\n"))
        self._text, self.position = unparsed + more, 0
        return True


def write_records(path: Path, records: Iterable[Any]) -> int:
    """Write JSON Lines, atomically. Returns how many."""
    count = 0
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
        for count, record in enumerate(records, 1):  # noqa: B007
            print(json.dumps(record, ensure_ascii=False), file=file)
    return count
