"""Opening a corpus's audio: each entry is kept, cut into pieces, or rejected with its reason."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.corpus import archive
from espnet_speechgpt.corpus.audio import (
    SAMPLE_RATE,
    checked,
    decode_audio,
    load_audio,
    run_for_audio,
)
from espnet_speechgpt.corpus.containers import is_container, read_embedded
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.pauses import long_pieces
from espnet_speechgpt.corpus.sorting import SortedRows

MIN_SECONDS, MAX_SECONDS = 0.1, 30.0  # the default limits for training
MAX_OVERHANG = 0.5  # seconds that a segment may run past its recording, to be clipped
EXAMPLES = 3


class DurationLimits(NamedTuple):
    shortest: float = 0.0
    longest: float = math.inf


class Clip(NamedTuple):
    id: str
    speaker: str
    samples: np.ndarray
    transcribed: bool


class Rejection(NamedTuple):
    id: str
    kind: str  # one of a few phrases, so that they can be counted
    detail: str

    @property
    def reason(self) -> str:
        return f"{self.kind}: {self.detail}"


class RejectionCounts:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)

    def add(self, rejection: Rejection) -> None:
        self._counts[rejection.kind] += 1
        if self._counts[rejection.kind] <= EXAMPLES:
            self._examples[rejection.kind].append(f"{rejection.id}: {rejection.detail}")

    def __str__(self) -> str:
        return "; ".join(
            f"{count} for {kind} ({' | '.join(self._examples[kind])})"
            for kind, count in self._counts.items()
        )


def by_recording(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group the entries that share their audio, so that it is decoded once."""
    rows = SortedRows((entry.source or entry.id, entry) for entry in entries)
    for _, group in groupby(rows, lambda row: row[1][1] or [row[0]]):
        yield [Entry(*fields) for _, fields in group]


def examine(recording: list[Entry], limits: DurationLimits) -> Iterator[Clip | Rejection]:
    for channel, entries in groupby(sorted(recording, key=_channel), _channel):
        try:
            samples = _decode(recording[0].source, channel)
        except ValueError as error:
            yield from (Rejection(entry.id, "unreadable audio", str(error)) for entry in entries)
            continue
        for entry in entries:
            try:
                utterance = _cut(samples, entry.times) if entry.times else samples
            except ValueError as error:
                yield Rejection(entry.id, "bad segment", str(error))
            else:
                yield from _within(entry, utterance, limits)


def _channel(entry: Entry) -> str:
    return " ".join(entry.times.split()[2:])


def _decode(source: str, named: str) -> np.ndarray:
    if not source:
        raise ValueError("wav.scp gives no audio for it")
    if named and not named.isdecimal():
        raise ValueError(f"after its times comes a channel's number, not {named!r}")
    (path, number), channel = archive.split_location(source), int(named) if named else None
    if source.endswith("|"):
        return run_for_audio(source.removesuffix("|").strip(), channel=channel)
    if number is None:
        return load_audio(source, channel)
    if is_container(path):
        return decode_audio(io.BytesIO(read_embedded(Path(path), number)), source, channel=channel)
    if named:
        raise ValueError("a channel can't be chosen in a Kaldi archive")
    return archive.read_audio(source)


def _cut(samples: np.ndarray, times: str) -> np.ndarray:
    seconds = len(samples) / SAMPLE_RATE
    try:
        start, end = map(float, times.split()[:2])
    except ValueError:
        raise ValueError(f"expected `start end` in seconds, not {times!r}") from None
    if end == -1:  # Kaldi's way to say "to the end"
        end = max(seconds, start + 1e-3)
    if not (math.isfinite(end) and 0 <= start < end):
        raise ValueError(f"the times {times} are reversed or negative")
    if start >= seconds or end > seconds + MAX_OVERHANG:
        raise ValueError(f"the times {times} lie outside a recording of {seconds:.2f} s")
    return checked(samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)], times)


def _within(
    entry: Entry, samples: np.ndarray, limits: DurationLimits
) -> Iterator[Clip | Rejection]:
    seconds = len(samples) / SAMPLE_RATE
    if not entry.speaker:
        yield Rejection(entry.id, "no speaker", "other utterances have one, and it has none")
    elif seconds < limits.shortest:
        yield Rejection(entry.id, "below --min_wav_duration", f"{seconds:.2f} s")
    elif seconds <= limits.longest:
        yield Clip(entry.id, entry.speaker, samples, bool(entry.text))
    elif entry.text:  # nothing says where its transcript would be cut
        yield Rejection(entry.id, "above --max_wav_duration", f"{seconds:.2f} s")
    elif pieces := list(long_pieces(samples, limits.longest)):
        for number, piece in enumerate(pieces):
            yield Clip(f"{entry.id}#{number:05}", entry.speaker, piece, False)
    else:
        yield Rejection(entry.id, "silence", f"no speech in {seconds:.2f} s")
