"""Reading lines of text, and normalising it without favouring a language."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

_UNDECODED = re.compile("[\0\udc80-\udcff]")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that isn't blank."""
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if _UNDECODED.search(line):
                cause = "it has NUL bytes" if "\0" in line else "it is in another encoding"
                raise ValueError(f"{path}:{number}: not UTF-8 text ({cause}); save it as UTF-8")
            # Joined files carry a byte-order mark on later lines too.
            if text := line.lstrip("\ufeff").strip():
                yield number, text


def normalize(text: str) -> str:
    """Lower the case and drop punctuation. Letters, marks and inner apostrophes stay."""
    parts = _INNER_APOSTROPHE.split(unicodedata.normalize("NFKC", text).lower())
    return " ".join("'".join(map(_without_punctuation, parts)).split())


def _without_punctuation(text: str) -> str:
    return "".join(" " if unicodedata.category(c).startswith("P") else c for c in text)
