"""What the speed benchmarks share: their data and model, the machine's peaks, and the clock."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from measuring import measure

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.corpus.tables import read_table, write_table

ENCODER, LAYER, UNITS = "facebook/wav2vec2-base-960h", 9, 500
BACKBONE = "HuggingFaceTB/SmolLM2-135M"
SIZES = {"train": 120, "valid": 2, "test": 32}  # utterances


class Peaks(NamedTuple):
    float32: float  # operations a second
    bfloat16: float
    memory: float  # bytes read a second

    def __str__(self) -> str:
        return "{:.0f} GFLOP/s in float32, {:.0f} in bfloat16; {:.1f} GB/s".format(
            *(peak / 1e9 for peak in self)
        )


class Row(NamedTuple):
    job: str
    baseline: str
    theirs: float  # more is faster
    ours: float
    unit: str
    share: str = ""
    also: str = ""

    def __str__(self) -> str:
        speeds = [f"{speed:.{speed < 100:d}f} {self.unit}" for speed in (self.theirs, self.ours)]
        ratio = f"{self.ours / self.theirs:.2f}"
        return f"| {' | '.join([self.job, self.baseline, *speeds, ratio, self.share, self.also])} |"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """The median seconds of each. They alternate, so that a busy moment can't favour one."""
    times = [[timed(work) for work in works] for _ in range(rounds)]
    return list(map(statistics.median, zip(*times, strict=True)))


def measure_peaks() -> Peaks:
    """The best that torch's own routines reach."""

    def products(dtype: torch.dtype) -> float:
        x, weight = torch.randn(1, 2048, 2048, 1, dtype=dtype), torch.randn(2048, 2048, 1, 1)
        x, weight = x.contiguous(memory_format=torch.channels_last), weight.to(dtype)
        ways = (lambda: torch.conv2d(x, weight), lambda: weight[..., 0, 0] @ weight[..., 0, 0].T)
        return 2 * 2048**3 / min(timed(way) for way in ways for _ in range(8))

    memory = torch.from_numpy(np.ones(1 << 28, np.float32))  # numpy asks for large pages
    read = memory.nbytes / min(timed(memory.sum) for _ in range(12))
    return Peaks(products(torch.float32), products(torch.bfloat16), read)


class Setup:
    """A recipe's stages 2 to 8, on a sample of LibriSpeech."""

    def __init__(self, args: argparse.Namespace, work: Path, peaks: Peaks) -> None:
        self.args, self.work, self.peaks = args, work, peaks

    def made(self, pattern: str) -> Path:
        return max(self._recipe.glob(pattern), key=lambda path: path.stat().st_mtime)

    @property
    def lm(self) -> Path:
        return self.made("exp/backbone-*") / "model"

    def test_clips(self, count: int | None = None) -> list[np.ndarray]:
        return [u.samples() for u in islice(FormattedSet(self.made("dump/audio/test-*")), count)]

    @cached_property
    def _recipe(self) -> Path:
        self.work.mkdir(parents=True, exist_ok=True)
        corpus = self.args.librispeech.resolve()
        measure("speechgpt", ["prepare", corpus, "all", "--no-split"], self.work)
        tables = {name: read_table(self.work / "all/train" / name) for name in ("wav.scp", "text")}
        ids = list(tables["text"])
        sample = [ids[index] for index in spread(len(ids), sum(SIZES.values()))]
        chosen = iter(np.random.default_rng(0).permutation(sample).tolist())
        for part, size in SIZES.items():
            some = sorted(islice(chosen, size))
            (self.work / "data" / part).mkdir(parents=True, exist_ok=True)
            for name, table in tables.items():
                write_table(self.work / "data" / part / name, ((id, table[id]) for id in some))
        units = f"--encoder {ENCODER} --layer {LAYER} --num_units {UNITS} --max_frames 20000"
        options = ["--units_args", units, "--tokens_args", f"--backbone {BACKBONE}"]
        options += ["--instruct_args", "--normalize_text true", "--nj", "1"]
        measure("stage", [*options, "--stop_stage", 8, "--skip_stages", 5], self.work)
        return self.work
