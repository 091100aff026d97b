"""Kaldi's tables: one `key value` a line."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

from espnet_speechgpt.corpus.text import read_lines


def _split(line: str) -> tuple[str, str]:
    key, *value = line.split(maxsplit=1)
    return key, "".join(value)


def stream_table(path: Path) -> Iterator[tuple[str, str]]:
    return (_split(line) for _, line in read_lines(path))


def read_table(path: Path) -> dict[str, str]:
    table: dict[str, str] = {}
    for number, line in read_lines(path):
        key, value = _split(line)
        if key in table:
            raise ValueError(f"{path}:{number}: the id {key!r} appears twice")
        table[key] = value
    return table


def write_table(path: Path, rows: Iterable[tuple[str, object]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{key} {value}\n" for key, value in rows)


def join_sorted[T](
    rows: Iterable[tuple[str, T]], path: Path
) -> Iterator[tuple[str, T, str | None]]:
    """Add each row's value in the table at `path`. Both must be sorted by key."""
    table = stream_table(path)
    entry = next(table, None)
    for key, row in rows:
        while entry and entry[0] < key:
            entry = next(table, None)
        yield key, row, entry[1] if entry and entry[0] == key else None


class IndexedTable:
    """The values of a table that we wrote, by line number, at 8 bytes of memory a line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = array("q", [0])
        with path.open("rb") as file:
            for line in file:
                self._offsets.append(self._offsets[-1] + len(line))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        with self._path.open("rb") as file:
            file.seek(self._offsets[index])
            return _split(file.readline().decode().rstrip("\n"))[1]
