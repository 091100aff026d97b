"""A unit dump: the tables `units` and `durations`, line for line with a formatted set."""

import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.artefacts.whole import whole_file
from espnet_speechgpt.cluster.progress import Progress
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.units.codebook import Codebook

FORMAT_VERSION = 1


def parse_numbers(text: str) -> list[int]:
    return list(map(int, text.split()))


class UnitDump:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        info = read_versioned(folder / "units.json", FORMAT_VERSION)
        self.codebook: str = info["codebook"]
        self.num_units: int = info["num_units"]
        self.per_second: float = info["per_second"]
        self._audio: str = info["audio"]

    def check_made_from(self, corpus: FormattedSet) -> None:
        if corpus.fingerprint != self._audio:
            raise ValueError(f"the units in {self.folder} are not those of {corpus.folder}")

    def __iter__(self) -> Iterator[tuple[str, list[int]]]:
        return ((id, parse_numbers(units)) for id, units in stream_table(self.folder / "units"))


def shard_path(folder: Path, job: int, jobs: int) -> Path:
    return folder / "shards" / f"{job}-of-{jobs}"


def extract_shard(
    corpus: FormattedSet,
    extract: Callable[[np.ndarray], tuple[list[int], list[int]]],
    folder: Path,
    job: int,
    jobs: int,
) -> None:
    """Write the `job`-th of `jobs` runs of consecutive utterances, counting from 1."""
    start, stop = (corpus.size * n // jobs for n in (job - 1, job))
    progress = Progress(f"job {job} of {jobs}: utterance", stop - start)
    with (
        whole_file(shard_path(folder, job, jobs)) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        for done, utterance in enumerate(islice(corpus, start, stop), 1):
            for numbers in extract(utterance.samples()):
                print(utterance.id, *numbers, file=file)
            progress.now_and_then(done)


def merge_shards(corpus: FormattedSet, codebook: Codebook, folder: Path, jobs: int) -> None:
    spaces = 0  # one before each unit, and one before its duration
    with (folder / "units").open("wb") as units, (folder / "durations").open("wb") as durations:
        for job in range(1, jobs + 1):
            with shard_path(folder, job, jobs).open("rb") as shard:
                for number, line in enumerate(shard):
                    (durations if number % 2 else units).write(line)
                    spaces += line.count(b" ")
    info = {
        "codebook": codebook.fingerprint,
        "num_units": codebook.num_units,
        "per_second": spaces / 2 / corpus.seconds,
        "audio": corpus.fingerprint,
    }
    write_versioned(folder / "units.json", FORMAT_VERSION, info)
    shutil.rmtree(folder / "shards")
