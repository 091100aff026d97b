"""What each job of an array leaves: one file, whole or absent, so that a rerun can skip it."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from espnet_speechgpt.artefacts.whole import whole_file


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--job", type=int, default=1, help="counts from 1")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--ngpu", type=int, default=0, help="that the jobs of a machine share")


def shard_path(folder: Path, job: int, jobs: int) -> Path:
    return folder / "shards" / f"{job}-of-{jobs}"


def missing_shards(folder: Path, jobs: int) -> list[int]:
    # One listing: NFS would remember, for a while, each name that was asked for in vain.
    present = set((folder / "shards").glob("*"))
    return [job for job in range(1, jobs + 1) if shard_path(folder, job, jobs) not in present]


def shard_range(size: int, job: int, jobs: int) -> tuple[int, int]:
    """The start and stop of this job's run of consecutive items."""
    return size * (job - 1) // jobs, size * job // jobs


@contextmanager
def writing_shard(folder: Path, job: int, jobs: int) -> Iterator[TextIO]:
    with (
        whole_file(shard_path(folder, job, jobs)) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        yield file


def read_shards(folder: Path, jobs: int) -> Iterator[bytes]:
    for job in range(1, jobs + 1):
        with shard_path(folder, job, jobs).open("rb") as file:
            yield from file
