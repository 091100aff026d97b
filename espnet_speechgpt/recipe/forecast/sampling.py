"""How much audio a data directory has, from a few of its clips, and what formatting it takes."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from espnet_speechgpt.cluster.local import usable_cores
from espnet_speechgpt.corpus.audio import SAMPLE_RATE, load_audio
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast.costs import Cost
from espnet_speechgpt.recipe.forecast.shapes import Unknown

FLAC_BYTES = 18_000  # for a second
SAMPLED = 16  # recordings that are opened, to tell a set's hours before stage 2


class Amount(NamedTuple):
    utterances: float
    seconds: float

    @property
    def clip(self) -> float:
        """An utterance's mean seconds."""
        return self.seconds / self.utterances

    def __str__(self) -> str:
        return f"{self.utterances:,.0f} utterances, {self.seconds / 3600:.2g} hours"


@cache
def _sampled(folder: Path, stamp: int) -> tuple[Amount, float]:
    table = folder / ("segments" if (folder / "segments").exists() else "wav.scp")
    count, lengths, took = sum(1 for _ in stream_table(table)), list[float](), list[float]()
    chosen = set(spread(count, SAMPLED))
    for entry in (each for n, each in enumerate(read_directory(folder)) if n in chosen):
        with suppress(ValueError, OSError):  # stage 2 names what is wrong with one
            if entry.times:
                start, end = map(float, entry.times.split()[:2])
                lengths += [end - start] * (end > start)
            elif not entry.source.endswith("|"):  # a dry run runs no command
                started = time.perf_counter()
                lengths.append(len(load_audio(entry.source)) / SAMPLE_RATE)
                took.append((time.perf_counter() - started) / lengths[-1])
    if not lengths:
        raise Unknown(f"the hours of {folder} are known after stage 2")
    return Amount(count, count * fmean(lengths)), sorted(took or [1e-3])[len(took) // 2]


def sampled(folder: Path) -> tuple[Amount, float]:
    """Return (a data directory's audio, the time to decode a second of it), from a few clips."""
    if not (scp := folder / "wav.scp").exists():
        raise Unknown(f"{folder} lists no audio yet; `--stop_stage 1` prepares it")
    return _sampled(folder, scp.stat().st_mtime_ns)


def of_formatting(config: Configuration, name: str) -> Iterator[object]:
    audio, decoding = sampled(config.options.datadir / name)
    yield audio
    jobs = min(config.options.nj, usable_cores())
    seconds = 1 + audio.seconds * (decoding + 1e-3) / jobs
    yield Cost(seconds, 1e8 * jobs, FLAC_BYTES * audio.seconds)
