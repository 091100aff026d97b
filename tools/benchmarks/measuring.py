"""Running a command, and measuring it together with the processes that it starts."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    core_seconds: float
    peak_mb: float  # the resident memory of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.core_seconds:.0f} core-s, {self.peak_mb:.0f} MB"


def measure(module: str, arguments: Sequence[object], folder: Path) -> Cost:
    """Run `bin.<module>` in `folder`, with its output in `log` there."""
    command = [sys.executable, "-m", f"espnet_speechgpt.bin.{module}", *map(str, arguments)]
    started = time.monotonic()
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed: {(folder / 'log').read_text()[-1000:]}")
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6
