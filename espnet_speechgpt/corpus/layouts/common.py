"""What the readers share."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from espnet_speechgpt.corpus.audio import AUDIO_SUFFIXES
from espnet_speechgpt.corpus.columns import Columns


@dataclass(frozen=True)
class Choices:
    subsets: list[str] = field(default_factory=list)  # by default, each corpus's usual ones
    columns: Columns = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # patterns of files and columns

    def among(self, present: Collection[str], usual: Collection[str], root: Path) -> list[str]:
        if absent := [subset for subset in self.subsets if subset not in present]:
            raise ValueError(f"{root} has no subset {absent[0]!r}, only: {', '.join(present)}")
        return list(dict.fromkeys(self.subsets or usual))


def has_audio_suffix(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def without_audio_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_audio_suffix(name) else name


def find_audio(path: Path) -> str | None:
    """The file at `path` under any audio extension, as copies of a corpus differ in format."""
    stem = without_audio_suffix(str(path))
    names = (stem + suffix for suffix in (*AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES)))
    return next(filter(os.path.isfile, chain([str(path)], names)), None)


def audio_at(path: Path) -> str:
    """As `find_audio`, but a missing file keeps its name, for the checks to report."""
    return find_audio(path) or str(path)


def subfolders(folder: Path) -> list[Path]:
    """The sorted subfolders, without hidden ones and those that macOS adds to a zip."""
    with os.scandir(folder) as listing:
        names = [e.name for e in listing if e.is_dir() and not e.name.startswith((".", "__MACOSX"))]
    return [folder / name for name in sorted(names)]


def visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
