"""Libri-Light: 60,000 hours of unlabelled English, as whole chapters of LibriVox's audiobooks.

`small`, `medium` and `large` hold `<speaker>/<book>/<chapter>.flac`. Beside each is a JSON file
whose `voice_activity` lists the start and end of each stretch of speech, in seconds. The fourth
subset, `duplicate`, repeats books, and is left out unless it is asked for.
"""

import math
from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices, has_audio_suffix, subfolders, visible
from espnet_speechgpt.corpus.records import read_records

SUBSETS = ("small", "medium", "large")
PIECE_SECONDS = 20  # at 50 frames a second, a piece fits the paper's rows of 1024 tokens
LONGEST_PAUSE = 2  # seconds, within a piece


def recognizes(root: Path) -> bool:
    first = next((p for f in _subsets(root).values() for p in f.glob("*/*/[!.]*.json")), None)
    return first is not None and b'"voice_activity"' in first.read_bytes()


def _subsets(root: Path) -> dict[str, Path]:
    """Each subset's folder, by name. The root may be one itself."""
    named = {f.name: f for f in subfolders(root) if f.name in (*SUBSETS, "duplicate")}
    return named or {root.name: root}


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    subsets = _subsets(root)
    usual = [name for name in subsets if name in SUBSETS] or subsets
    for name in choices.among(subsets, usual, root):
        for path in visible(subsets[name], "*/*/*"):
            if not has_audio_suffix(path.name):
                continue
            speaker, book, description = *path.parts[-3:-1], path.with_suffix(".json")
            entry = Entry(f"{speaker}-{book}-{path.stem}", str(path), speaker, place=str(path))
            # Without a description, stage 2 finds the pauses. It also cuts any long stretch.
            if not (pieces := _pieces(description) if description.exists() else []):
                yield entry
            for number, (start, end) in enumerate(pieces):
                yield entry._replace(id=f"{entry.id}-{number:05}", times=f"{start} {end}")


def _pieces(description: Path) -> list[tuple[float, float]]:
    try:
        ((_, record),) = read_records(description)
        stretches = [(float(start), float(end)) for start, end in record["voice_activity"]]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{description}: no usable voice_activity list ({error})") from None
    pieces: list[tuple[float, float]] = []
    for start, end in sorted(stretches):
        first, last = pieces[-1] if pieces else (-math.inf, -math.inf)
        if end - first <= PIECE_SECONDS and start - last <= LONGEST_PAUSE:
            start = pieces.pop()[0]
        pieces.append((start, end))
    return pieces
