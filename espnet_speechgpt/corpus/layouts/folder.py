"""A plain folder of audio, with a list of transcripts, a `.txt` beside each file, or neither."""

import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.corpus.entry import SPLIT_NAMES, TRAIN, Entry
from espnet_speechgpt.corpus.layouts.common import Choices, find_audio
from espnet_speechgpt.corpus.layouts.files import Files
from espnet_speechgpt.corpus.lists import Row, read_list
from espnet_speechgpt.corpus.text import read_lines

LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_MAY_HOLD_TRANSCRIPTS = re.compile(
    r"text|.*\.(scp|trans\.txt)|.*(metadata|manifest|transcript|list).*\.(txt|json)"
)
log = logging.getLogger(__name__)


def read(source: Path, choices: Choices) -> Iterator[Entry]:
    """Yield the entries of a folder, or of a list of recordings."""
    if source.name.lower().endswith(WORKBOOK_SUFFIXES):
        raise ValueError(f"{source} is a workbook: save it as CSV UTF-8")
    files = Files(source if source.is_dir() else source.parent)
    lists = _find_lists(files) if source.is_dir() else {source: TRAIN}
    if not lists:
        yield from (_unlisted(path, files) for path in files.audio())
        return
    listed = set()
    for path, split in lists.items():
        for place, row in read_list(path, choices.columns, partial(files.is_audio, path.parent)):
            entry = _listed(row, files, path.parent, split, place)
            listed.add(hash(entry.source))
            yield entry
    if source.is_dir() and (left := [p for p in files.audio() if hash(str(p)) not in listed]):
        log.warning("left out %d audio files that no list names, such as %s", len(left), left[0])


def _find_lists(files: Files) -> dict[Path, str]:
    lists = [path for path in files if path.name.lower().endswith(LIST_SUFFIXES)]
    for path in () if lists else files:  # or its speech would pass as unlabelled
        if path.name.lower().endswith(WORKBOOK_SUFFIXES):
            raise ValueError(f"{path} may hold transcripts: save a workbook as CSV UTF-8")
        if _MAY_HOLD_TRANSCRIPTS.fullmatch(path.name.lower()) and not find_audio(
            path.with_suffix(".wav")
        ):
            raise ValueError(
                f"{path} may hold transcripts: name it if it is a list, or else its corpus's own "
                "folder. A Kaldi data directory needs a wav.scp"
            )
    if len(lists) > 1 and not all(map(files.split, lists)):
        raise ValueError(f"{lists[0]} and {lists[1]} could each be the list: name that file")
    return {path: files.split(path) or TRAIN for path in lists}


def _unlisted(path: Path, files: Files) -> Entry:
    beside = next(filter(Path.is_file, map(path.with_suffix, (".txt", ".lab"))), None)
    text = " ".join(line for _, line in read_lines(beside)) if beside else ""
    relative = files.relative(path)
    split = files.split(path) if len(relative.parts) > 1 else None
    return Entry(str(relative), str(path), files.speaker(path), text, "", split or TRAIN, str(path))


def _listed(row: Row, files: Files, start: Path, split: str, place: str) -> Entry:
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
