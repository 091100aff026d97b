"""Making a formatted set: deal the recordings out to jobs, run each, and merge their tables."""

import hashlib
import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from espnet_speechgpt.artefacts.fingerprint import LENGTH
from espnet_speechgpt.artefacts.versioned import write_versioned
from espnet_speechgpt.artefacts.whole import whole_file
from espnet_speechgpt.cluster.progress import Progress
from espnet_speechgpt.cluster.shards import read_shards, shard_path, writing_shard
from espnet_speechgpt.corpus.archive import append_audio
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.checking import (
    Clip,
    Limits,
    Rejection,
    RejectionCounts,
    by_recording,
    examine,
)
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.formatted import FORMAT_VERSION
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.tables import sorted_uniquely

RECORDINGS = "recordings.jsonl"
log = logging.getLogger(__name__)


def list_recordings(source: Path, folder: Path) -> int:
    """Write what the jobs share out, and return how many recordings there are."""
    count = 0
    with whole_file(folder / RECORDINGS) as path, path.open("w", encoding="utf-8") as file:
        for recording in by_recording(read_directory(source)):
            print(json.dumps(recording), file=file)
            count += 1
    if count == 0:
        raise ValueError(f"{source} has no usable utterance: wav.scp is empty")
    return count


def format_shard(folder: Path, limits: Limits, job: int, jobs: int) -> None:
    """Decode every `jobs`-th recording into this job's archive."""

    def own_lines() -> Iterator[bytes]:
        with (folder / RECORDINGS).open("rb") as file:
            yield from (line for number, line in enumerate(file) if number % jobs == job - 1)

    name = _archive_name(job, jobs)
    progress = Progress(f"job {job} of {jobs}: recording", sum(1 for _ in own_lines()))
    with (
        writing_shard(folder, job, jobs) as shard,
        whole_file(folder / name) as partial,
        partial.open("wb") as archive,
    ):
        for done, line in enumerate(own_lines(), 1):
            for item in examine([Entry(*fields) for fields in json.loads(line)], limits):
                if isinstance(item, Clip):
                    record = {"id": item.id, "speaker": item.speaker, **_store(item, archive, name)}
                else:
                    record = item._asdict()
                print(json.dumps(record), file=shard)
            progress.now_and_then(done)


def _archive_name(job: int, jobs: int) -> str:
    return f"audio.{job}-of-{jobs}.ark"


def _store(clip: Clip, archive: BinaryIO, name: str) -> dict[str, object]:
    # Float files may exceed full scale: turn those down, as clipping would distort them.
    scaled = clip.samples * (32768 / max(1.0, float(np.abs(clip.samples).max())))
    pcm = scaled.round().clip(-32768, 32767).astype("<i2")
    return {
        "location": f"{name}:{append_audio(archive, clip.id, pcm)}",
        "seconds": len(pcm) / SAMPLE_RATE,
        "hash": hashlib.sha256(pcm.data).hexdigest()[:LENGTH],
    }


def merge_formatted(source: Path, folder: Path, jobs: int, final_folder: Path) -> None:
    """Write the tables. `wav.scp` names the archives as they will be, in `final_folder`."""
    records = map(json.loads, read_shards(folder, jobs))
    digest, kept, rejected = hashlib.sha256(), 0, RejectionCounts()
    speaker_seconds: dict[str, float] = defaultdict(float)
    home = final_folder.absolute()
    with ExitStack() as stack:
        scp, utt2spk, rejections = (
            stack.enter_context((folder / name).open("w", encoding="utf-8"))
            for name in ("wav.scp", "utt2spk", "rejected")
        )
        for id, record in sorted_uniquely((r["id"], (str(source), r)) for r in records):
            if "kind" in record:
                rejected.add(rejection := Rejection(**record))
                print(id, rejection.reason, file=rejections)
                continue
            print(id, f"{home}/{record['location']}", file=scp)
            print(id, record["speaker"], file=utt2spk)
            digest.update(f"{id} {record['speaker']} {record['hash']}\n".encode())
            speaker_seconds[record["speaker"]] += record["seconds"]
            kept += 1
    if not kept:
        shutil.rmtree(folder)  # so that a rerun tries again, as it should after a pipe is mended
        raise ValueError(f"{source} has no usable utterance: {rejected}")
    if str(rejected):
        log.warning("%s: rejected %s", source, rejected)
    info = {
        "fingerprint": digest.hexdigest()[:LENGTH],
        "utterances": kept,
        "speaker_seconds": speaker_seconds,
    }
    write_versioned(folder / "audio.json", FORMAT_VERSION, info)
    log.info("%s: %d utterances, %.1f min", source, kept, sum(speaker_seconds.values()) / 60)

    used = {_archive_name(job + 1, jobs) for job in range(jobs)}
    for path in [folder / RECORDINGS, *(p for p in folder.glob("*.ark") if p.name not in used)]:
        path.unlink()
    shutil.rmtree(shard_path(folder, 1, jobs).parent)
