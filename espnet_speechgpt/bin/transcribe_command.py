"""`speechgpt transcribe` on many recordings, to a Kaldi `text`."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.cluster.progress import tracked
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.checking import Clip, DurationLimits, by_recording, examine
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.kaldi import read_directory, resolve
from espnet_speechgpt.corpus.layouts.common import without_audio_suffix
from espnet_speechgpt.corpus.layouts.files import Files
from espnet_speechgpt.corpus.layouts.reading import as_id
from espnet_speechgpt.corpus.tables import sorted_table, sorted_uniquely

if TYPE_CHECKING:
    from espnet_speechgpt.engine.speechgpt import SpeechGPT

CLIPS_AT_ONCE = 32
log = logging.getLogger(__name__)


def is_corpus(name: str) -> bool:
    return name.endswith(".scp") or Path(name).is_dir()


def write_text(model: "SpeechGPT", args: argparse.Namespace) -> None:
    """Write `id transcript` lines in order of id. Bad audio fails the command, at its end."""
    if args.table and args.table.exists():
        raise ValueError(f"{args.table} is there already, and may hold the true transcripts")
    entries = chain.from_iterable(_entries(Path(name)) for name in args.files)
    unique = [
        Entry(*fields) for _, fields in sorted_uniquely((e.id, (e.place, e)) for e in entries)
    ]
    if not unique:
        raise ValueError(f"found no recording in {' '.join(args.files)}")
    texts: dict[str, str] = {}
    with ExitStack() as stack:
        path = args.table and stack.enter_context(atomic_file(args.table))
        file = stack.enter_context(path.open("w", encoding="utf-8")) if path else sys.stdout
        for batch in batched(
            tracked(_clips(unique), "utterance", len(unique), 1, 1), CLIPS_AT_ONCE
        ):
            replies = model.transcribe([(c.samples, SAMPLE_RATE) for c in batch], **args.sampling)
            texts |= {clip.id: str(reply) for clip, reply in zip(batch, replies, strict=True)}
        for id, text in sorted(texts.items()):
            print(
                json.dumps({"id": id, "text": text}) if args.json else f"{id} {text}".strip(),
                file=file,
            )
    if len(texts) < len(unique):
        raise ValueError(
            f"{len(unique) - len(texts)} of {len(unique)} recordings could not be read"
        )


def _entries(path: Path) -> Iterator[Entry]:
    """Any transcripts that lie there are of no account."""
    if (path / "wav.scp").exists():
        return (entry for entry in read_directory(path) if entry.source)
    if path.suffix == ".scp":
        return (
            Entry(id, resolve(at, path.parent), "", place=str(path))
            for id, at in sorted_table(path)
        )
    files = Files(path if path.is_dir() else path.parent)
    paths = [each.absolute() for each in (files.audio() if path.is_dir() else [path])]
    if commands := [each for each in paths if str(each).rstrip().endswith("|")]:
        raise ValueError(f"{commands[0]}: a file's name can't end in |")
    names = (without_audio_suffix(str(each.relative_to(files.root.absolute()))) for each in paths)
    return (
        Entry(as_id(n), str(each), "", place=str(each))
        for n, each in zip(names, paths, strict=True)
    )


def _clips(entries: list[Entry]) -> Iterator[Clip]:
    for recording in by_recording(entry._replace(speaker="any") for entry in entries):
        for item in examine(recording, DurationLimits()):
            if isinstance(item, Clip):
                yield item
            else:
                log.warning("%s: %s", item.id, item.reason)
