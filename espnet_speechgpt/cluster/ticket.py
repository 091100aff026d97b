"""A job's orders, in a file. They hold only while that file is there.

A launcher's command line then has none of the user's text, which Kaldi's launchers would hand to
a shell. And withdrawing the ticket stops the jobs on any queue, even those of a run that died.
"""

import json
import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from espnet_speechgpt.artefacts.atomic import write_text

TICKETS = "jobs"  # in the folder that the jobs fill
LOCAL = f"{shlex.quote(sys.executable)} -m espnet_speechgpt.cluster.local"


@dataclass(frozen=True)
class Slot:
    """What each job asks of the launcher."""

    launcher: str = LOCAL
    gpus: int = 0  # on each node
    nodes: int = 1
    ranks: int = 0  # a training's processes on each node; 0 for any other job
    threads_per_gpu: int = 1  # on a queue
    at_once: int = 0  # the most jobs of an array that share one machine's GPUs

    def uses(self, *programs: str) -> bool:
        return any(Path(word).name in programs for word in shlex.split(self.launcher))

    @property
    def is_queue(self) -> bool:
        return not self.uses("espnet_speechgpt.cluster.local", "run.pl")


@dataclass(frozen=True)
class Ticket:
    path: Path
    module: str
    arguments: list[str]
    jobs: int  # the size of the array; 0 for a lone job
    slot: Slot

    @classmethod
    def issue(cls, folder: Path, module: str, arguments: list[str], jobs: int, slot: Slot) -> Self:
        """Write a ticket for `folder`, and withdraw any earlier one."""
        for earlier in (folder / TICKETS).glob("*.json"):
            earlier.unlink(missing_ok=True)
        path = folder / TICKETS / f"{uuid4().hex[:8]}.json"
        orders = {"module": module, "arguments": arguments, "jobs": jobs, "slot": asdict(slot)}
        write_text(path, json.dumps(orders, indent=2))
        return cls(path, module, arguments, jobs, slot)

    @classmethod
    def read(cls, path: Path) -> Self:
        orders = json.loads(path.read_bytes())
        return cls(path, **orders | {"slot": Slot(**orders["slot"])})

    @property
    def folder(self) -> Path:
        return self.path.parents[1]

    @property
    def stop_file(self) -> Path:
        return self.path.with_suffix(".stop")

    def withdrawn(self) -> bool:
        return not self.path.exists()
