"""Reading jobs' logs: the progress to show, and the cause of a failure."""

import re
from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.cluster.local import STARTED
from espnet_speechgpt.cluster.progress import PROGRESS

# As Slurm, srun, our launchers and Kaldi's say that a process got SIGKILL.
_KILLED = re.compile(r"oom.kill|task \d+: (Killed|Out Of Memory)|(status|code) 137\b")
# What Slurm says as it ends the other nodes' work, once one has failed.
_AFTERMATH = re.compile(r"^srun:|\*\*\* STEP .* CANCELLED AT \S+ \*\*\*")


class Follower:
    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def news(self) -> Iterator[str]:
        if not self._path.exists():
            return
        if self._path.stat().st_size < self._position:  # a requeued job started it afresh
            self._position = 0
        with self._path.open("rb") as file:
            file.seek(self._position)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._position += len(line)
                if message := line.decode(errors="replace").partition(PROGRESS)[2].rstrip():
                    yield message


def cause_of_failure(path: Path, to_save_memory: str) -> str:
    text = path.read_text(encoding="utf-8", errors="replace")
    text = text.rpartition(STARTED)[2]  # the last time that it ran
    lines = [line for line in text.splitlines() if not _AFTERMATH.search(line)]
    if own := [line for line in lines if line.startswith("error: ")]:
        return own[-1].removeprefix("error: ")
    if _KILLED.search(text) and not any("CANCELLED" in line for line in lines):
        return f"it was killed, perhaps for lack of memory: {to_save_memory}"
    others = [line for line in lines if "error: " in line.lower()]
    return others[-1] if others else "it gave no cause"
