"""A plain folder of audio, with a list of transcripts, a `.txt` beside each file, or neither."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath

from espnet_speechgpt.corpus.entry import SPLIT_NAMES, TRAIN, Entry
from espnet_speechgpt.corpus.layouts.common import (
    Choices,
    find_audio,
    has_audio_suffix,
    without_audio_suffix,
)
from espnet_speechgpt.corpus.lists import Row, read_list
from espnet_speechgpt.corpus.text import read_lines

LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_NOT_SPEAKERS = {"audio", "audios", "clips", "wav", "wavs", "recordings", "data", *SPLIT_NAMES}
log = logging.getLogger(__name__)


def recognizes(root: Path) -> bool:
    return True


def read(source: Path, choices: Choices) -> Iterator[Entry]:
    """`source` is the folder, or the list itself."""
    if source.name.lower().endswith(WORKBOOK_SUFFIXES):
        raise ValueError(f"{source} is a workbook: save it as CSV UTF-8")
    files = _Files(source if source.is_dir() else source.parent)
    lists = _find_lists(files) if source.is_dir() else {source: TRAIN}
    if not lists:
        yield from (_unlisted(path, files) for path in files.audio())
        return
    listed = set()
    for path, split in lists.items():
        is_audio = lambda name, at=path.parent: has_audio_suffix(name) or bool(files.find(name, at))  # noqa: E731
        for place, row in read_list(path, choices.columns, is_audio):
            entry = _listed(row, files, path.parent, split, place)
            listed.add(hash(entry.source))
            yield entry
    if source.is_dir() and (left := [p for p in files.audio() if hash(str(p)) not in listed]):
        log.warning("left out %d audio files that no list names, such as %s", len(left), left[0])


class _Files:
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
            if found := find_audio(base / listed.as_posix()):
                return os.path.normpath(found)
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
    """Windows ignores case, and macOS decomposes accents."""
    names = [*parts[:-1], *map(without_audio_suffix, parts[-1:])]
    return [unicodedata.normalize("NFC", name).casefold() for name in names]


def _find_lists(files: _Files) -> dict[Path, str]:
    lists, others = [], []
    for path in files:
        name = path.name.lower()
        if name.endswith(LIST_SUFFIXES):
            lists.append(path)
        elif name.endswith((*WORKBOOK_SUFFIXES, ".trans.txt", ".scp")):
            others.append(path)
    if others and not lists:  # its speech would pass as unlabelled
        raise ValueError(
            f"{others[0]} may hold transcripts: save a workbook as CSV UTF-8, or name the "
            "corpus's own folder"
        )
    if len(lists) > 1 and not all(map(files.split, lists)):
        raise ValueError(f"{lists[0]} and {lists[1]} could each be the list: name that file")
    return {path: files.split(path) or TRAIN for path in lists}


def _unlisted(path: Path, files: _Files) -> Entry:
    beside = next(filter(Path.is_file, map(path.with_suffix, (".txt", ".lab"))), None)
    text = " ".join(line for _, line in read_lines(beside)) if beside else ""
    relative = files.relative(path)
    split = files.split(path) if len(relative.parts) > 1 else None
    return Entry(str(relative), str(path), files.speaker(path), text, "", split or TRAIN, str(path))


def _listed(row: Row, files: _Files, start: Path, split: str, place: str) -> Entry:
    try:
        path = Path(files.find(row["audio"], start) or start / row["audio"])
        times = _times(row)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if name := row.get("split"):
        if name.lower() not in SPLIT_NAMES:
            raise ValueError(f"{place}: the split must be train, valid or test, not {name!r}")
        split = SPLIT_NAMES[name.lower()]
    id = row.get("id") or "-".join([str(files.relative(path)), *times.split()])
    speaker = row["speaker"] if "speaker" in row else files.speaker(path)
    return Entry(id, str(path), speaker, row.get("text", ""), times, split, place)


def _times(row: Row) -> str:
    start, end, duration = (row.get(role) for role in ("start", "end", "duration"))
    if not start and not end:
        return ""
    try:
        first = float(start or 0)
        return f"{first} {float(end) if end else first + float(duration) if duration else -1}"
    except ValueError:
        raise ValueError("the start, end and duration must be numbers of seconds") from None
