"""What each job of an array leaves: one file, written atomically, so that a rerun can skip it."""

from collections.abc import Iterator
from pathlib import Path

SHARDS = "shards"


def shard_path(folder: Path, job: int, jobs: int) -> Path:
    return folder / SHARDS / f"{job}-of-{jobs}"


def missing_shards(folder: Path, jobs: int) -> list[int]:
    # One listing: NFS would remember, for a while, each name that was asked for in vain.
    present = set((folder / SHARDS).glob("*"))
    return [job for job in range(1, jobs + 1) if shard_path(folder, job, jobs) not in present]


def shard_range(size: int, job: int, jobs: int) -> tuple[int, int]:
    """The start and stop of this job's run of consecutive items."""
    return size * (job - 1) // jobs, size * job // jobs


def read_shards(folder: Path, jobs: int) -> Iterator[bytes]:
    for job in range(1, jobs + 1):
        with shard_path(folder, job, jobs).open("rb") as file:
            yield from file
