"""Lhotse's manifests: cuts, or recordings with supervisions."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.layouts.rows import Rows
from espnet_speechgpt.corpus.lists import Row, cell_text
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import suffix_of

CUTS, SUPERVISIONS, RECORDINGS = "cuts", "supervisions", "recordings"
_KEYS = {
    CUTS: [{"id", "supervisions"}, {"id", "tracks"}],
    SUPERVISIONS: [{"id", "recording_id", "start", "duration"}],
    RECORDINGS: [{"id", "sources", "sampling_rate"}],
}


def kind_of(path: Path) -> str | None:
    """Which manifest a file is, if any."""
    with suppress(ValueError):
        _, record = next(read_records(path), (0, {})) if "json" in suffix_of(path) else (0, {})
        keys = set(record) if isinstance(record, dict) else set()
        if not keys & {"audio", "audio_filepath", "path"}:
            return next(
                (kind for kind, ways in _KEYS.items() if any(w <= keys for w in ways)), None
            )
    return None


def sources(paths: list[Path]) -> dict[Path, Rows]:
    """The rows of the manifests that say most. The others are what those were made from."""
    if paths and not find_spec("lhotse"):
        raise ValueError(f'{paths[0]} is Lhotse\'s: pip install "/path/to/checkout[lhotse]"')
    kinds = {path: kind_of(path) for path in paths}
    by_kind = {kind: [path for path in paths if kinds[path] == kind] for kind in _KEYS}

    @cache
    def recordings() -> dict[str, Any]:
        return {each.id: each for path in by_kind[RECORDINGS] for _, each in _items(path)}

    def rows(path: Path) -> Iterator[tuple[str, Row]]:
        for place, item in _items(path):
            if hasattr(item, "sources"):
                yield place, _row(item, None, place)
            elif not hasattr(item, "supervisions"):
                if item.recording_id not in recordings():
                    raise ValueError(f"{place}: no manifest of recordings has {item.recording_id}")
                yield place, _row(recordings()[item.recording_id], item, place)
            elif type(item).__name__ not in ("MonoCut", "MultiCut") or not item.has_recording:
                raise ValueError(f"{place}: {_SAVE}")
            else:
                parts = [each.with_offset(item.start) for each in item.supervisions] or [item]
                yield from ((place, _row(item.recording, part, place)) for part in parts)

    return {path: partial(rows, path) for path in next(filter(None, by_kind.values()), [])}


_SAVE = "its audio is mixed, changed or not in a file: write it out with `CutSet.save_audios`"


def _items(path: Path) -> Iterator[tuple[str, Any]]:
    from lhotse.serialization import deserialize_item

    for number, record in read_records(path):
        try:
            yield f"{path}:{number}", deserialize_item(record)
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{path}:{number}: Lhotse can't read this ({error})") from None


def _row(recording: Any, part: Any, place: str) -> Row:
    """A supervision or a cut of a recording, or without a `part` all of it."""
    listed = part.channel if part else recording.channel_ids
    channels = listed if isinstance(listed, list) else [listed]
    files = [each for each in recording.sources if set(channels) <= set(each.channels)]
    if recording.transforms or not files or files[0].type != "file":
        raise ValueError(f"{place}: {_SAVE}")
    row = {"id": (part or recording).id, "audio": files[0].source}
    if len(channels) == 1 < len(files[0].channels):
        row["channel"] = str(files[0].channels.index(channels[0]))
    if part and (part.start or abs(part.duration - recording.duration) > 0.01):
        row |= {"start": str(part.start), "end": str(part.end)}
    return row | {role: cell_text(vars(part).get(role)) for role in ("text", "speaker") if part}
