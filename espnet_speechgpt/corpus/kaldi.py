"""A Kaldi data directory: `wav.scp`, and optionally `segments`, `utt2spk` and `text`."""

import hashlib
import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import LENGTH, file_stamp, fingerprint
from espnet_speechgpt.corpus.archive import split_location
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.sorting import SortedRows
from espnet_speechgpt.corpus.tables import (
    join_sorted,
    numbered_rows,
    optional_table,
    sorted_table,
    sorted_uniquely,
    stream_table,
    write_table,
)

DEFAULT_SPEAKER = "default"


def read_directory(folder: Path) -> Iterator[Entry]:
    """Every id that has audio or text, in order. What an id lacks is left empty."""
    audio = ((id, "audio", value) for id, value in _audio_by_id(folder))
    texts = ((id, "text", value) for id, value in optional_table(folder / "text"))
    merged = groupby(heapq.merge(audio, texts), lambda row: row[0])
    by_id = ((id, {kind: value for _, kind, value in rows}) for id, rows in merged)
    for id, parts, speaker in with_speakers(by_id, folder):
        source, times = parts.get("audio", ("", ""))
        yield Entry(id, source, speaker, str(parts.get("text", "")), times, place=str(folder))


def with_speakers[T](rows: Iterable[tuple[str, T]], folder: Path) -> Iterator[tuple[str, T, str]]:
    path, inverse = folder / "utt2spk", folder / "spk2utt"
    if inverse.exists() and not path.exists():
        path, listed = inverse, numbered_rows(inverse)
        table = sorted_uniquely((id, (at, s)) for s, (at, ids) in listed for id in ids.split())
    else:
        table = optional_table(path)
    unlisted = "" if path.exists() and any(stream_table(path)) else DEFAULT_SPEAKER
    for id, row, speaker in join_sorted(rows, table):
        yield id, row, speaker or unlisted


def _audio_by_id(folder: Path) -> Iterable[tuple[str, tuple[str, str]]]:
    sources = ((id, resolve(source, folder)) for id, source in sorted_table(folder / "wav.scp"))
    if not (folder / "segments").exists():
        return ((id, (source, "")) for id, source in sources)

    def by_recording() -> Iterator[tuple[str, tuple[str, str]]]:
        for id, value in sorted_table(folder / "segments"):
            recording, *times = value.split() or [""]
            yield recording, (id, " ".join(times) or "missing")

    joined = join_sorted(SortedRows(by_recording()), sources)
    return SortedRows((id, (source or "", times)) for _, (id, times), source in joined)


def resolve(source: str, folder: Path) -> str:
    """Make a `wav.scp` path absolute: from the working folder, as in Kaldi, the directory, or
    the recipe that holds it."""
    path = split_location(source)[0]
    if not source or source.endswith("|") or Path(path).is_absolute():
        return source
    bases = [Path.cwd(), folder.absolute(), *folder.absolute().parents[:2]]
    return next((str(base / source) for base in bases if _is_file(base / path)), source)


def write_directory(folder: Path, entries: Callable[[], Iterable[Entry]]) -> None:
    """Write a data directory. Each call of `entries` must give them all, in order of id."""
    write_table(folder / "utt2spk", ((e.id, e.speaker) for e in entries()))
    by_speaker = groupby(
        SortedRows((e.speaker, e.id) for e in entries() if e.speaker), itemgetter(0)
    )
    write_table(folder / "spk2utt", ((s, " ".join(id for _, id in ids)) for s, ids in by_speaker))
    write_table(folder / "text", ((e.id, e.text) for e in entries() if e.text))
    if not any(entry.times for entry in entries()):
        write_table(folder / "wav.scp", ((e.id, e.source) for e in entries()))
        return
    segments = ((e.id, f"{fingerprint(e.source)} {e.times or '0 -1'}") for e in entries())
    write_table(folder / "segments", segments)
    sources = SortedRows((fingerprint(entry.source), entry.source) for entry in entries())
    write_table(folder / "wav.scp", (row for row, _ in groupby(sources)))


def scp_stamp(path: Path) -> str:
    """A hash that changes with an scp file, or with any file that it names."""
    digest = hashlib.sha256()
    for key, source in stream_table(path):
        stamps = [file_stamp(file) for file in _named_files(resolve(source, path.parent))]
        digest.update(repr((key, source, stamps)).encode())
    return digest.hexdigest()[:LENGTH]


def _named_files(source: str) -> Iterator[Path]:
    names = [source, split_location(source)[0]]
    if source.endswith("|"):
        names = ["".join(parts) for parts in re.findall(r"'(.*?)'|\"(.*?)\"|([^\s|<]+)", source)]
    return filter(_is_file, map(Path, dict.fromkeys(names)))


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (unlike `is_file`, it never raises)
