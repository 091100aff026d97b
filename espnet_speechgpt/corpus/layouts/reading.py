"""Reading a corpus in any layout."""

import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from urllib.parse import quote

from espnet_speechgpt.corpus.archive import split_location
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts import folder, kaldi
from espnet_speechgpt.corpus.layouts.common import Choices, has_audio_suffix, subfolders
from espnet_speechgpt.corpus.sorting import SortedRows

# In the order in which they are tried. `folder` takes whatever the others don't recognise.
_NAMES: tuple[str, ...] = (
    "kaldi",
    "an4",
    "gigaspeech",
    "common_voice",
    "ljspeech",
    "librispeech",
    "libritts",
)
_NAMES += ("mls", "libri_light")
LAYOUTS = {name: import_module(f"{__package__}.{name}") for name in (*_NAMES, "folder")}
_HAVE_SUBSETS = ("gigaspeech", "common_voice", "librispeech", "libritts", "libri_light")
SHOWN = 3  # transcripts
log = logging.getLogger(__name__)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def read_corpus(source: Path, layout: str | None, choices: Choices) -> Iterator[Entry]:
    """Yield the entries in order of id, fit for Kaldi's tables."""
    source = source.resolve(strict=True)
    if source.is_file() and has_audio_suffix(source.name):
        raise ValueError(f"{source} is one recording: name its folder, or a list")
    reader, root = _identify(source, layout or ("folder" if choices.columns else None))
    if choices.subsets and reader not in map(LAYOUTS.get, _HAVE_SUBSETS):
        raise ValueError(f"{root} has no subsets to choose from")
    entries = reader.read(root, choices)
    return _reported(_in_order(entries if reader is kaldi else map(_tabular, entries), root))


def _identify(source: Path, layout: str | None) -> tuple[ModuleType, Path]:
    if layout == "folder" or (source.is_file() and not layout):
        return folder, source
    readers = [LAYOUTS[layout]] if layout else [LAYOUTS[name] for name in _NAMES]
    root = source if source.is_dir() else source.parent
    while not (reader := next((r for r in readers if r.recognizes(root)), None)):
        inner = subfolders(root)  # an archive unpacks into a folder of its own
        if len(inner) != 1 or inner[0].is_symlink():
            return (LAYOUTS[layout] if layout else folder), source
        root = inner[0]
    return reader, root


def as_id(name: str) -> str:
    return re.sub(r"[\s%]", lambda match: quote(match[0]), name)


def _tabular(entry: Entry) -> Entry:
    if any(map(_NOT_TEXT.search, map(str, entry))):
        raise ValueError(f"{entry.place}: a name or a transcript is not UTF-8 text")
    # Only a Kaldi directory's own wav.scp may run commands.
    if entry.source.rstrip().endswith("|") or re.search("[\r\n]", entry.source):
        raise ValueError(f"{entry.place}: a file's name can't end in | or hold a line break")
    return entry._replace(
        id=as_id(str(entry.id)),
        speaker="_".join(str(entry.speaker).split()),
        text=re.sub("[\r\n]+", " ", entry.text),
    )


def _in_order(entries: Iterable[Entry], root: Path) -> Iterator[Entry]:
    id = None
    splits: set[str] = set()
    try:
        rows = SortedRows((entry.id, entry) for entry in entries)
    except (EOFError, zlib.error) as error:
        raise ValueError(f"{root}: a .gz file is damaged or cut short ({error})") from None
    for _, fields in rows:
        entry = Entry(*fields)
        if entry.id != id:
            id, splits = entry.id, set()
        if entry.split in splits:
            raise ValueError(f"{entry.place}: the id {id!r} appears twice")
        splits.add(entry.split)
        yield entry
    if id is None:
        raise ValueError(f"{root} has no usable utterance: no audio was found or listed")


def _reported(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Show the first transcripts, in which a misread list is seen at a glance, and the counts."""
    total, transcribed, missing = 0, 0, list[str]()
    for entry in entries:
        total, transcribed = total + 1, transcribed + bool(entry.text)
        if entry.text and transcribed <= SHOWN:
            log.info("%s, by %s: %s", entry.id, entry.speaker, entry.text[:200])
        names = entry.source, split_location(entry.source)[0]
        if not entry.source.endswith("|") and not any(map(os.path.isfile, names)):
            missing.append(entry.id)
        yield entry
    log.info("read %d utterances, of which %d have no transcript", total, total - transcribed)
    if missing:
        log.warning(
            "%d have no audio file, and will be left out, such as %s", len(missing), missing[0]
        )
