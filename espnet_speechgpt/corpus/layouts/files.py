"""The files of a plain folder, and what their paths say."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath

from espnet_speechgpt.corpus.archive import split_location
from espnet_speechgpt.corpus.columns import is_ignored
from espnet_speechgpt.corpus.containers import is_container
from espnet_speechgpt.corpus.entry import TRAIN, split_in
from espnet_speechgpt.corpus.layouts.common import (
    find_audio,
    has_audio_suffix,
    without_audio_suffix,
)

_CONTENTS = re.compile(r"(audio|clip|wave?|flac|mp3|recording)s?([-_\d].*)?|data|dr\d")


class Files:
    def __init__(self, root: Path, ignored: Sequence[str] = ()) -> None:
        self.root, self._ignored = root, ignored

    def __iter__(self) -> Iterator[Path]:
        for path in self._walk():
            names = (inside := path.relative_to(self.root)).as_posix(), *inside.parts, str(path)
            if not any(is_ignored(name, self._ignored) for name in names):
                yield path

    def _walk(self) -> Iterator[Path]:
        visited = set()
        for folder, folders, names in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:  # a link back to a parent
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            yield from (Path(folder, n) for n in sorted(names) if not n.startswith((".", "~$")))

    def audio(self) -> Iterator[Path]:
        return chain.from_iterable(self.by_stem.values())

    def find(self, name: str, start: Path) -> str | None:
        """The file that a list means, also if it was written on another machine."""
        if is_container(split_location(name)[0]):
            return name
        listed = PureWindowsPath(name)  # takes both kinds of slash
        for base in (start, self.root):
            if located := find_audio(base / listed.as_posix()):
                return os.path.normpath(located)
        wanted = _comparable(listed.parts)
        matches, namesakes = [], self.by_stem.get(wanted[-1], []) if wanted else []
        for path in namesakes:
            inside = _comparable(path.relative_to(self.root).parts)
            if _comparable(path.parts)[-len(wanted) :] == wanted or (
                listed.anchor and wanted[-len(inside) :] == inside
            ):
                matches.append(path)
        if (
            not matches
            and listed.anchor
            and len(namesakes) == 1
            and self._may_be(listed, *namesakes)
        ):
            matches = namesakes
        if len(matches) > 1:
            raise ValueError(f"{name} could be {matches[0]} or {matches[1]}: list its folder too")
        return str(matches[0]) if matches else None

    def _may_be(self, listed: PureWindowsPath, path: Path) -> bool:
        """Whether another machine's file may be `path`, as neither folder tells them apart."""
        return not Path(listed.as_posix()).parent.exists() and not self._folders(path)

    def is_audio(self, start: Path, name: str) -> bool:
        return has_audio_suffix(name) or bool(len(name) < 256 and self.find(name, start))

    @cached_property
    def by_stem(self) -> dict[str, list[Path]]:
        """The audio files, by `comparable` name."""
        by_stem = defaultdict(list)
        for path in self:
            if has_audio_suffix(path.name):
                by_stem[comparable(without_audio_suffix(path.name))].append(path)
        return dict(by_stem)

    def relative(self, path: Path) -> Path:
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def _parents(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()

    def _folders(self, path: Path, skipped: int = 0) -> list[str]:
        """A file's folders, after the first `skipped`, that aren't named for their contents."""
        names = self._parents(path)[skipped:]
        return [n for n in names if not (_CONTENTS.fullmatch(n.lower()) or self._split_of(n))]

    def speaker(self, path: Path, skipped: int = 0) -> str:
        return next(iter(self._folders(path, skipped)), self.root.name)

    def split(self, path: Path) -> str | None:
        """The split that a file's folders put it in."""
        names = self._parents(path)
        return next(filter(None, map(self._split_of, reversed(names))), None)

    def _split_of(self, folder: str) -> str | None:
        """Val and Dev may be people, unless training has a folder too."""
        is_a_name = re.match(r"(Val|Dev)(?![a-z])", folder)
        return None if is_a_name and not self._has_training else split_in(folder)

    @cached_property
    def _has_training(self) -> bool:
        return any(split_in(name) == TRAIN for path in self.audio() for name in self._parents(path))


def comparable(name: str) -> str:
    """A name without case or decomposed accents, which systems differ in."""
    return unicodedata.normalize("NFC", name).casefold()


def _comparable(parts: tuple[str, ...]) -> list[str]:
    return list(map(comparable, [*parts[:-1], *map(without_audio_suffix, parts[-1:])]))
