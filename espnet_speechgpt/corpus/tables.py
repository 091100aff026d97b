"""Kaldi's tables: one `key value` a line."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from espnet_speechgpt.corpus.sorting import SortedRows
from espnet_speechgpt.corpus.text import read_lines


def _split(line: str) -> tuple[str, str]:
    key, *value = line.split(maxsplit=1)
    return key, "".join(value)


def numbered_rows(path: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each key, with its place as `file:line` and its value."""
    for number, line in read_lines(path):
        key, value = _split(line)
        yield key, (f"{path}:{number}", value)


def stream_table(path: Path) -> Iterator[tuple[str, str]]:
    return (_split(line) for _, line in read_lines(path))


def sorted_uniquely[T](rows: Iterable[tuple[str, tuple[str, T]]]) -> Iterator[tuple[str, T]]:
    """Sort rows of (key, (place, value)), and refuse a key that appears twice."""
    previous = None
    for key, (place, value) in SortedRows(rows):
        if key == previous:
            raise ValueError(f"{place}: the id {key!r} appears twice")
        previous = key
        yield key, value


def sorted_table(path: Path) -> Iterator[tuple[str, str]]:
    return sorted_uniquely(numbered_rows(path))


def optional_table(path: Path) -> Iterator[tuple[str, str]]:
    return sorted_table(path) if path.exists() else iter(())


def read_table(path: Path) -> dict[str, str]:
    return dict(sorted_table(path))


def write_table(path: Path, rows: Iterable[tuple[str, object]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{key} {value}\n" for key, value in rows)


def join_sorted[T](
    rows: Iterable[tuple[str, T]], table: Iterator[tuple[str, str]]
) -> Iterator[tuple[str, T, str | None]]:
    """Add each row's value in `table`. Both must be sorted by key."""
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


@contextmanager
def writing_tables(folder: Path, *names: str) -> Iterator[list[TextIO]]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        yield [stack.enter_context((folder / name).open("w", encoding="utf-8")) for name in names]
