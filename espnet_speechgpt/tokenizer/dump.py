"""A unit dump: the tables `units`, `durations` and `utt2spk`, line for line and sorted by id.

With units for listening, the table `listening` has those of each frame in turn.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import batched, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from espnet_speechgpt.artefacts.atomic import atomic_file
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.cluster.progress import tracked
from espnet_speechgpt.cluster.shards import read_shards, shard_path, shard_range
from espnet_speechgpt.corpus.augment import varied
from espnet_speechgpt.corpus.formatted import FormattedSet, Utterance
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.prefetch import prefetched
from espnet_speechgpt.tokenizer.codebook import FRAME_RATE, LISTENING, Codebook

if TYPE_CHECKING:
    from espnet_speechgpt.tokenizer.interface import SpeechTokenizer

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
    tokenizer: "SpeechTokenizer",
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

    def load(numbered: tuple[int, Utterance]) -> tuple[str, np.ndarray]:
        number, utterance = numbered
        samples, rng = utterance.samples(), np.random.default_rng([copy, number])
        return utterance.id, varied(samples, rng) if copy else samples

    loaded = prefetched(load, enumerate(utterances, start + 1), tokenizer.loading_threads)
    with atomic_file(shard) as path, path.open("w", encoding="utf-8") as file:
        for id, samples in loaded:
            streams = tokenizer.streams(samples).cpu()
            for numbers in (*tokenizer.main_units(streams), streams[:, 1:].flatten().tolist()):
                print(" ".join([id, *map(str, numbers)]), file=file)


def merge_shards(
    corpus: FormattedSet, codebook: Codebook, folder: Path, jobs: int, listening: bool = True
) -> None:
    units = 0
    with ExitStack() as stack:
        names = ["units", "durations", LISTENING][
            : 3 if codebook.listening_sizes and listening else 2
        ]
        tables = [stack.enter_context((folder / name).open("wb")) for name in names]
        for lines in batched(read_shards(folder, jobs), 3):
            units += lines[0].count(b" ")
            for table, line in zip(tables, lines, strict=False):
                table.write(line)
    shutil.copyfile(corpus.folder / "utt2spk", folder / "utt2spk")
    describe_dump(folder, codebook, corpus.fingerprint, units / corpus.seconds)
