"""From a list's rows to entries: their splits, times and channels."""

from collections.abc import Callable, Iterator
from pathlib import Path

import av

from espnet_speechgpt.corpus.audio import NO_PROTOCOLS
from espnet_speechgpt.corpus.entry import Entry, split_in
from espnet_speechgpt.corpus.lists import NEMO, Row

ROUNDING = 1.0  # seconds by which a listed duration may fall short of a whole recording's
_CHANNELS = {"a": "0", "l": "0", "left": "0", "b": "1", "r": "1", "right": "1"}
_MIXED = ("", "average", "mix", "mono", "both")

type Rows = Callable[[], Iterator[tuple[str, Row]]]  # with their places, afresh at each call


def settled(rows: Rows) -> Iterator[tuple[str, Row]]:
    """The rows, with what only the whole list can tell."""
    has_speakers, has_starts, channels = False, False, set[str]()
    for _, row in rows():
        has_speakers |= bool(row.get("speaker"))
        has_starts |= bool(row.get("start"))
        channels.add(row.get("channel", ""))
    names = _CHANNELS | ({"1": "0", "2": "1"} if "2" in channels and "0" not in channels else {})
    for place, row in rows():
        if not has_speakers:
            row.pop("speaker", None)
        if has_starts and row.get("duration") and not row.get("start"):
            row["start"] = "0"
        if channel := row.get("channel", "").lower():
            row["channel"] = names.get(channel, channel)
        yield place, row


def entry_of(row: Row, name: str, place: str) -> Entry:
    """`name` is the recording's, from which an id is made if the row has none."""
    try:
        times = _times(row)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    if not (split := split_in(row["split"])):
        raise ValueError(f"{place}: the split must be train, valid or test, not {row['split']!r}")
    id = row.get("id") or "-".join([name, *times.split()])
    return Entry(id, row["audio"], row["speaker"], row.get("text", ""), times, split, place)


def _times(row: Row) -> str:
    try:
        start, end, duration = (
            float(row[r]) if row.get(r) else None for r in ("start", "end", "duration")
        )
    except ValueError:
        raise ValueError("the start, end and duration must be numbers of seconds") from None
    channel = "" if row.get("channel", "") in _MIXED else row["channel"]
    if channel and not channel.isdecimal():
        raise ValueError(f"the channel must be a number, left or right, not {channel!r}")
    if start is None and end is None and duration:
        missing = _seconds(row["audio"]) - duration
        if missing > ROUNDING and NEMO not in row:
            raise ValueError(
                f"the duration is {missing:.1f} s less than the recording's: add a column `start` "
                "if only a part is meant, or else --ignore duration"
            )
        start = 0.0 if NEMO in row and missing > ROUNDING / 10 else None
    if start is None and end is None:
        return f"0.0 -1 {channel}" if channel else ""
    first = start or 0.0
    last = end if end is not None else first + duration if duration else -1
    return f"{first} {last} {channel}".strip()


def _seconds(path: str) -> float:
    """A recording's length by its header, or 0. The later checks say why one can't be opened."""
    try:
        with (
            Path(path).open("rb") as file,
            av.open(file, "r", container_options=NO_PROTOCOLS) as opened,
        ):
            return (opened.duration or 0) / av.time_base
    except (OSError, av.FFmpegError):
        return 0
