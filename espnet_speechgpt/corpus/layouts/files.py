"""The files of a plain folder, and what their paths say."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath

from espnet_speechgpt.corpus.entry import SPLIT_NAMES
from espnet_speechgpt.corpus.layouts.common import (
    find_audio,
    has_audio_suffix,
    without_audio_suffix,
)

_NOT_SPEAKERS = {"audio", "audios", "clips", "wav", "wavs", "recordings", "data", *SPLIT_NAMES}


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __iter__(self) -> Iterator[Path]:
        visited = set()
        for folder, folders, names in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:  # a link back to a parent
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            yield from (Path(folder, n) for n in sorted(names) if not n.startswith((".", "~$")))

    def audio(self) -> Iterator[Path]:
        return (path for path in self if has_audio_suffix(path.name))

    def find(self, name: str, start: Path) -> str | None:
        """The file that a list means, also if it was written on another machine."""
        listed = PureWindowsPath(name)  # takes both kinds of slash
        for base in (start, self.root):
            if located := find_audio(base / listed.as_posix()):
                return os.path.normpath(located)
        wanted = _comparable(listed.parts)
        matches = []
        for path in self._by_stem.get(wanted[-1], []) if wanted else []:
            inside = _comparable(path.relative_to(self.root).parts)
            if _comparable(path.parts)[-len(wanted) :] == wanted or (
                listed.anchor and wanted[-len(inside) :] == inside
            ):
                matches.append(path)
        if len(matches) > 1:
            raise ValueError(f"{name} could be {matches[0]} or {matches[1]}: list its folder too")
        return str(matches[0]) if matches else None

    def is_audio(self, start: Path, name: str) -> bool:
        return has_audio_suffix(name) or bool(self.find(name, start))

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self.audio():
            by_stem[_comparable((path.name,))[0]].append(path)
        return by_stem

    def relative(self, path: Path) -> Path:
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def speaker(self, path: Path) -> str:
        """The first folder that isn't named for its contents, or else the corpus's."""
        folders = path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()
        return next((name for name in folders if name.lower() not in _NOT_SPEAKERS), self.root.name)

    def split(self, path: Path) -> str | None:
        return SPLIT_NAMES.get(self.relative(path).parts[0].lower().partition(".")[0])


def _comparable(parts: tuple[str, ...]) -> list[str]:
    """A path's parts without case, extension or decomposed accents, which systems differ in."""
    names = [*parts[:-1], *map(without_audio_suffix, parts[-1:])]
    return [unicodedata.normalize("NFC", name).casefold() for name in names]
