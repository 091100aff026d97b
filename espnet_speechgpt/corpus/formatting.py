"""Making a formatted set: deal the recordings out to jobs, run each, and merge their tables."""

import hashlib
import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.artefacts.fingerprint import LENGTH
from espnet_speechgpt.artefacts.versioned import write_versioned
from espnet_speechgpt.cluster.progress import tracked
from espnet_speechgpt.cluster.shards import read_shards, shard_path
from espnet_speechgpt.corpus.archive import append_audio
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.checking import (
    Clip,
    DurationLimits,
    Rejection,
    RejectionCounts,
    by_recording,
    examine,
)
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.formatted import FORMAT_VERSION
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.corpus.tables import sorted_uniquely, writing_tables

RECORDINGS = "recordings.jsonl"
log = logging.getLogger(__name__)


def list_recordings(source: Path, folder: Path) -> int:
    """Write what the jobs share out, and return how many recordings there are."""
    if not (count := write_records(folder / RECORDINGS, by_recording(read_directory(source)))):
        raise ValueError(f"{source} has no usable utterance: wav.scp is empty")
    return count


def format_shard(folder: Path, limits: DurationLimits, job: int, jobs: int) -> None:
    """Decode every `jobs`-th recording into this job's archive."""

    def own_lines() -> Iterator[bytes]:
        with (folder / RECORDINGS).open("rb") as file:
            yield from (line for number, line in enumerate(file) if number % jobs == job - 1)

    def records() -> Iterator[dict[str, object]]:
        name, total = _archive_name(job, jobs), sum(1 for _ in own_lines())
        with atomic_file(folder / name) as partial, partial.open("wb") as archive:
            for line in tracked(own_lines(), "recording", total, job, jobs):
                for item in examine([Entry(*fields) for fields in json.loads(line)], limits):
                    yield _store(item, archive, name) if isinstance(item, Clip) else item._asdict()

    write_records(shard_path(folder, job, jobs), records())


def _archive_name(job: int, jobs: int) -> str:
    return f"audio.{job}-of-{jobs}.ark"


def _store(clip: Clip, archive: BinaryIO, name: str) -> dict[str, object]:
    # Float files may exceed full scale: turn those down, as clipping would distort them.
    scaled = clip.samples * (32768 / max(1.0, float(np.abs(clip.samples).max())))
    pcm = scaled.round().clip(-32768, 32767).astype("<i2")
    return {
        "id": clip.id,
        "speaker": clip.speaker,
        "location": f"{name}:{append_audio(archive, clip.id, pcm)}",
        "seconds": len(pcm) / SAMPLE_RATE,
        "hash": hashlib.sha256(pcm.data).hexdigest()[:LENGTH],
    }


def merge_formatted(source: Path, folder: Path, jobs: int, final_folder: Path) -> None:
    """Write the tables. `wav.scp` names the archives as they will be, in `final_folder`."""
    records = map(json.loads, read_shards(folder, jobs))
    digest, kept, rejected = hashlib.sha256(), 0, RejectionCounts()
    seconds: dict[str, float] = defaultdict(float)
    home = final_folder.absolute()
    with writing_tables(folder, "wav.scp", "utt2spk", "rejected") as (scp, utt2spk, rejections):
        for id, record in sorted_uniquely((r["id"], (str(source), r)) for r in records):
            if "kind" in record:
                rejected.add(rejection := Rejection(**record))
                print(id, rejection.reason, file=rejections)
                continue
            print(id, f"{home}/{record['location']}", file=scp)
            print(id, record["speaker"], file=utt2spk)
            digest.update(f"{id} {record['speaker']} {record['hash']}\n".encode())
            seconds[record["speaker"]] += record["seconds"]
            kept += 1
    if not kept:
        shutil.rmtree(folder)  # so that a rerun tries again, as it should after a pipe is mended
        raise ValueError(f"{source} has no usable utterance: {rejected}")
    if str(rejected):
        log.warning("%s: rejected %s", source, rejected)
    info = {"fingerprint": digest.hexdigest()[:LENGTH], "utterances": kept}
    write_versioned(folder / "audio.json", FORMAT_VERSION, info | {"speaker_seconds": seconds})
    log.info("%s: %d utterances, %.1f min", source, kept, sum(seconds.values()) / 60)

    used = {_archive_name(job + 1, jobs) for job in range(jobs)}
    for path in [folder / RECORDINGS, *(p for p in folder.glob("*.ark") if p.name not in used)]:
        path.unlink()
