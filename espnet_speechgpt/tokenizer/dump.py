"""A unit dump: the tables `units`, `durations` and `utt2spk`, line for line and sorted by id."""

import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.cluster.progress import tracked
from espnet_speechgpt.cluster.shards import read_shards, shard_path, shard_range
from espnet_speechgpt.corpus.augment import varied
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.tokenizer.codebook import FRAME_RATE, Codebook

FORMAT_VERSION = 1


def parse_numbers(text: str) -> list[int]:
    return list(map(int, text.split()))


class UnitDump:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        info = read_versioned(folder / "units.json", FORMAT_VERSION)
        self.codebook: str = info["codebook"]
        self.num_units: int = info["num_units"]
        self.per_second: float | None = info["per_second"]  # unknown without audio
        self.frame_rate: float = info.get("frame_rate", FRAME_RATE)
        self.deduplicated: bool = info.get("deduplicated", True)
        self.source: str = info["audio"]  # the fingerprint of the audio, or of units from a file

    def check_made_from(self, corpus: FormattedSet) -> None:
        if corpus.fingerprint != self.source:
            raise ValueError(f"the units in {self.folder} are not those of {corpus.folder}")

    def __iter__(self) -> Iterator[tuple[str, list[int]]]:
        return ((id, parse_numbers(units)) for id, units in stream_table(self.folder / "units"))


def describe_dump(folder: Path, codebook: Codebook, source: str, per_second: float | None) -> None:
    info = {
        "codebook": codebook.fingerprint,
        "num_units": codebook.num_units,
        "per_second": per_second,
        "frame_rate": codebook.frame_rate,
        "deduplicated": codebook.deduplicate,
        "audio": source,
    }
    write_versioned(folder / "units.json", FORMAT_VERSION, info)


def extract_shard(
    corpus: FormattedSet,
    extract: Callable[[np.ndarray], tuple[list[int], list[int]]],
    folder: Path,
    job: int,
    jobs: int,
    copy: int = 0,
) -> None:
    """Write the `job`-th of `jobs` runs of consecutive utterances, counting from 1.

    Copy 0 is the audio as it is, and each other copy varies it in its own way.
    """
    start, stop = shard_range(corpus.size, job, jobs)
    shard = shard_path(folder, job, jobs)
    utterances = tracked(islice(corpus, start, stop), "utterance", stop - start, job, jobs)
    with atomic_file(shard) as path, path.open("w", encoding="utf-8") as file:
        for number, utterance in enumerate(utterances, start + 1):
            samples = utterance.samples()
            if copy:
                samples = varied(samples, np.random.default_rng([copy, number]))
            for numbers in extract(samples):
                print(utterance.id, *numbers, file=file)


def merge_shards(corpus: FormattedSet, codebook: Codebook, folder: Path, jobs: int) -> None:
    spaces = 0  # one before each unit, and one before its duration
    with (folder / "units").open("wb") as units, (folder / "durations").open("wb") as durations:
        for number, line in enumerate(read_shards(folder, jobs)):
            (durations if number % 2 else units).write(line)
            spaces += line.count(b" ")
    shutil.copyfile(corpus.folder / "utt2spk", folder / "utt2spk")
    describe_dump(folder, codebook, corpus.fingerprint, spaces / 2 / corpus.seconds)
