"""Reading users' text files, which are UTF-8."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

_UNDECODED = re.compile("[\0\udc80-\udcff]")


def open_text(path: Path) -> TextIO:
    """Open as UTF-8, letting other bytes pass, so that `check_decoded` can give their line."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape")


def suffix_of(path: Path) -> str:
    """A file's extension in lower case, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_decoded(text: str, path: Path, first_line: int) -> None:
    if match := _UNDECODED.search(text):
        line = first_line + text.count("\n", 0, match.start())
        cause = "it has NUL bytes" if "\0" in text else "it is in another encoding"
        raise ValueError(f"{path}:{line}: not UTF-8 text ({cause}); save it as UTF-8")


def read_raw_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that isn't blank, with its spaces and tabs."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            check_decoded(line, path, number)
            # Joined files carry a byte-order mark on later lines too.
            if (text := line.lstrip("\ufeff")).strip():
                yield number, text


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in read_raw_lines(path))
