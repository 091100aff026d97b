"""Hand one of our entry points to the launcher that `cmd.sh` names."""

import logging
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

LOCAL = f"{shlex.quote(sys.executable)} -m espnet_speechgpt.cluster.local"
JOB = "JOB_INDEX"  # not `JOB`, which a launcher would also replace in a user's folder names
PROGRESS = "[progress] "  # marks the lines of a job's log that the user should see
log = logging.getLogger(__name__)


def submit(
    launcher: str, folder: Path, module: str, arguments: Sequence[object], gpus: int, jobs: int = 0
) -> None:
    """Run `bin.<module>` and wait. With `jobs`, run an array, with the index in place of `JOB`."""
    pattern = str(folder / "log" / (f"{module}.{JOB}.log" if jobs else f"{module}.log"))
    logs = [Path(pattern.replace(JOB, str(index + 1))) for index in range(jobs or 1)]
    for earlier in filter(Path.exists, logs):
        earlier.replace(earlier.with_suffix(f".{earlier.stat().st_mtime_ns}.log"))
    command = [
        *shlex.split(launcher),
        *["--gpu", str(gpus)],
        *([f"{JOB}=1:{jobs}"] if jobs else []),
        pattern,
        *[sys.executable, "-m", f"espnet_speechgpt.bin.{module}", *map(str, arguments)],
    ]
    with subprocess.Popen(command) as process:
        _follow(logs[0], process)
    if process.returncode != 0:
        raise ValueError(f"{module} failed: {_last_words(logs)}")


def _follow(path: Path, process: subprocess.Popen[bytes]) -> None:
    position, running = 0, True
    while running:
        time.sleep(0.2)
        running = process.poll() is None
        if not path.exists():
            continue
        with path.open("rb") as file:
            file.seek(position)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                position += len(line)
                if message := line.decode(errors="replace").partition(PROGRESS)[2].rstrip():
                    log.info("%s", message)


def _last_words(logs: list[Path]) -> str:
    for path in filter(Path.exists, logs):
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
        if causes := [line for line in lines if "error: " in line.lower()]:
            return f"{causes[-1].removeprefix('error: ')} (see {path})"
    return f"see {logs[0].parent}"
