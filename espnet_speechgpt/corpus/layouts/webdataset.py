"""WebDataset's shards: tar files in which `KEY.wav` goes with `KEY.txt` or `KEY.json`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from espnet_speechgpt.corpus.columns import is_ignored
from espnet_speechgpt.corpus.containers import location, tar_members
from espnet_speechgpt.corpus.layouts.common import has_audio_suffix
from espnet_speechgpt.corpus.lists import Row
from espnet_speechgpt.corpus.transcripts import rows_of

_TEXT = ("txt", "text", "transcript", "transcript.txt", "lab")


def rows(path: Path, ignored: Sequence[str]) -> Iterator[tuple[str, Row]]:
    samples: dict[str, Row] = {}
    parts: dict[str, list[Row]] = {}
    for member, archive in tar_members(path):
        name = PurePosixPath(member.name)
        stem, _, kind = name.name.partition(".")
        if not stem or is_ignored(name.name, ignored):
            continue
        key, place = str(name.with_name(stem)), f"{path}:{member.name}"
        sample, kind = samples.setdefault(key, {"id": f"{path.stem}/{key}"}), kind.lower()
        if has_audio_suffix(name.name) and "audio" not in sample:
            sample["audio"] = location(path, member.offset)
        elif kind in (*_TEXT, "json") and (file := archive.extractfile(member)):
            try:
                text = file.read().decode("utf-8-sig")
                record = json.loads(text) if kind == "json" else None
            except ValueError as error:
                raise ValueError(f"{place}: not readable ({error})") from None
            if kind == "json":
                parts[key] = rows_of(record, ignored, place)
            else:
                sample["text"] = " ".join(text.split())
        else:
            raise ValueError(f"{place} was not read: unpack the shard, or add --ignore '*.{kind}'")
    for key, sample in samples.items():
        for number, part in enumerate(own := parts.get(key, [{}])):
            row = {"audio": f"{path}/{key}"} | sample | {k: v for k, v in part.items() if v}
            yield f"{path}:{key}", row | ({"id": f"{row['id']}-{number}"} if own[1:] else {})
