"""One recording's own transcript file: plain text, JSON, subtitles, labels or a TextGrid."""

import html
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.columns import find_roles, unexplained
from espnet_speechgpt.corpus.lists import Row, cell_text
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import read_lines, read_raw_lines

PLAIN = (".normalized.txt", ".txt", ".lab", ".transcript.txt", ".original.txt", ".json")
TIMED = (".textgrid", ".vtt", ".srt", ".ass", ".ssa")
SUFFIXES = (*PLAIN, *TIMED)  # the preferred first
_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)(?:\t(.*))?")  # Audacity's
_SAMPLE_NUMBERS = re.compile(r"0 \d{4,} ")  # TIMIT's
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
_WORD_TIER = re.compile(r"(?:(.*) - )?(words?|phones?|phonemes?|syllables?)", re.IGNORECASE)
_WHISPERS = ("segments", "language", "words", "word_segments")


def read_transcript(path: Path, ignored: Sequence[str]) -> list[Row]:
    """A row for the whole recording, or one for each of its timed parts."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return [
            row for n, each in read_records(path) for row in rows_of(each, ignored, f"{path}:{n}")
        ]
    if suffix == ".textgrid":
        return _tiers(path)
    if suffix in TIMED:
        return _subtitles(path)
    lines = [line for _, line in read_lines(path) if not line.startswith("\\\t")]
    if (labels := list(map(_LABEL.fullmatch, lines))) and all(labels):
        cells = (label.groups("") for label in labels if label)
        return _timed((a.replace(",", "."), b.replace(",", "."), text, "") for a, b, text in cells)
    text = " ".join(lines)
    return [{"text": text[match.end() :] if (match := _SAMPLE_NUMBERS.match(text)) else text}]


def rows_of(record: Any, ignored: Sequence[str], place: str) -> list[Row]:
    """The same from a JSON object about one recording. Whisper's gives its segments."""
    if not isinstance(record, dict):
        raise ValueError(f"{place}: expected a JSON object")
    segments = record.get("segments")
    if isinstance(segments, list) and segments and all(isinstance(s, dict) for s in segments):
        return _timed([s.get(key) for key in ("start", "end", "text", "speaker")] for s in segments)
    header = ["", *(key for key in record if key not in _WHISPERS)]
    roles, unknown = find_roles(header, {"audio": "1", "id": ""}, ignored, place)
    if filled := [header[index] for index in unknown if cell_text(record[header[index]])]:
        raise unexplained(filled[0], place)
    if nested := [
        header[n] for n in roles.values() if isinstance(record.get(header[n]), dict | list)
    ]:
        raise ValueError(f"{place}: {nested[0]} must be a string or a number")
    return [{role: cell_text(record[header[index]]) for role, index in roles.items() if index}]


def _timed(parts: Iterable[Sequence[Any]]) -> list[Row]:
    """From (start, end, text, speaker). A part without words is a pause."""
    roles = "start", "end", "text", "speaker"
    rows = [dict(zip(roles, map(cell_text, part), strict=True)) for part in parts]
    return [row for row in rows if row["text"]] or [{}]


def _subtitles(path: Path) -> list[Row]:
    import pysubs2

    list(read_raw_lines(path))  # for its message about another encoding
    text = _VOICE.sub(lambda voice: f"\ue000{voice[1]}\ue000", path.read_text("utf-8-sig"))
    try:
        cues = pysubs2.SSAFile.from_string(text, path.suffix.lower()[1:])
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise ValueError(f"{path}: not readable as subtitles ({error})") from None
    if text.strip() and not cues:
        raise ValueError(f"{path}: found no subtitle in it")
    parts = []
    for cue in (cue for cue in cues if not cue.is_comment):
        pieces = html.unescape(cue.plaintext).split("\ue000")  # words and voices in turn
        speaker = "+".join(dict.fromkeys(pieces[1::2])) or cue.name
        parts.append(
            (cue.start / 1000, cue.end / 1000, " ".join(" ".join(pieces[::2]).split()), speaker)
        )
    return _timed(parts)


def _tiers(path: Path) -> list[Row]:
    """Each tier is a speaker's utterances, as for the Montreal Forced Aligner, or else words."""
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        grid = textgrid.openTextgrid(str(path), False, "silence", "rename")
    except (PraatioException, ValueError, IndexError) as error:
        raise ValueError(f"{path}: not readable as a TextGrid ({error})") from None
    tiers = [
        tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier) and tier.entries
    ]
    if spoken := [tier for tier in tiers if not _WORD_TIER.fullmatch(tier.name)]:
        spans = [{entry[:2] for entry in tier.entries} for tier in spoken]
        if any(first & second for first, second in combinations(spans, 2)):
            names = ", ".join(tier.name for tier in spoken)
            raise ValueError(
                f"{path}: its tiers ({names}) share intervals: keep one for each speaker"
            )
        named = len(spoken) > 1
        return _timed((*entry, tier.name * named) for tier in spoken for entry in tier.entries)
    words = sorted(entry for tier in tiers if "word" in tier.name.lower() for entry in tier.entries)
    if tiers and not words:
        raise ValueError(f"{path} has no tier of words or utterances")
    return [{"text": " ".join(word.label for word in words if word.label not in ("sil", "sp"))}]
