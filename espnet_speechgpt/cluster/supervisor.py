"""A training job's first process: starts the ranks, has them save in time, and requeues the job."""

import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from espnet_speechgpt.cluster import allocation
from espnet_speechgpt.cluster.lifetime import as_parent, catching
from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.cluster.stopping import SIGNALS, receipt
from espnet_speechgpt.cluster.ticket import Ticket

# Training stops this long before the time limit, or a quarter of a short job's time before it.
SECONDS_TO_SAVE, SHARE_TO_SAVE = 600, 0.25
ASK_EVERY = 120  # seconds; a job's limit can be changed while it runs


class _Deadline:
    def __init__(self) -> None:
        self._end, self._asked, self._margin = math.inf, -math.inf, math.inf

    def is_near(self) -> bool:
        now = time.monotonic()
        if now - self._asked > ASK_EVERY:
            self._asked = now
            if (left := allocation.seconds_left()) < math.inf:
                self._end = now + left
                if self._margin == math.inf:
                    self._margin = min(SECONDS_TO_SAVE, left * SHARE_TO_SAVE)
        return self._end - now < self._margin


@contextmanager
def _ranks(ticket: Ticket) -> Iterator[subprocess.Popen[bytes]]:
    slot = ticket.slot
    command = [sys.executable, "-m", "espnet_speechgpt.cluster.node", str(ticket.path)]
    if slot.nodes > 1:
        from torch.distributed import TCPStore

        # The nodes meet here and share out the ranks, so no list of hosts is ever parsed.
        store = TCPStore(socket.gethostname(), 0, is_master=True, wait_for_workers=False)
        command.append(f"{store.host}:{store.port}")
    environment = dict(os.environ)
    if allocation.job_id() and (slot.is_queue or slot.nodes > 1):
        # Even on one node: Slurm warns only a job's steps that it will be pre-empted.
        size = [f"--nodes={slot.nodes}", f"--ntasks={slot.nodes}", "--ntasks-per-node=1"]
        if cpus := environment.get("SLURM_CPUS_PER_TASK"):  # which srun doesn't inherit
            size.append(f"--cpus-per-task={cpus}")
        command = ["srun", *size, "--export=ALL", "--kill-on-bad-exit", *command]
        environment["SLURM_OVERLAP"] = "1"
    elif slot.nodes > 1:
        command = ["mpirun", "-np", str(slot.nodes), *command]
    else:
        environment |= as_parent()
    yield subprocess.Popen(command, env=environment)


def supervise(ticket: Ticket) -> int | str:
    """Returns the exit status, or an error's message."""
    stop_file, heard, deadline, late = ticket.stop_file, set[int](), _Deadline(), False
    for leftover in (stop_file, receipt(stop_file)):  # of this job, before it was requeued
        leftover.unlink(missing_ok=True)
    with catching(SIGNALS, heard.add), _ranks(ticket) as ranks:
        while ranks.poll() is None:
            time.sleep(0.1)
            late = late or deadline.is_near()
            with suppress(OSError):  # a network file system's passing fault
                if heard or late or ticket.withdrawn():
                    stop_file.touch()
        if not receipt(stop_file).exists():
            return ranks.returncode if ranks.returncode >= 0 else 128 - ranks.returncode
        if late and receipt(stop_file).read_text() == "0":
            return "error: no step fits the job's time limit: raise it"
        if late:
            print(f"{PROGRESS}the job's time limit is near", flush=True)
        # A job that the user submitted is not ours to start again: its script may do anything.
        requeues = ticket.slot.is_queue and signal.SIGINT not in heard and not ticket.withdrawn()
        if requeues and allocation.is_running():
            print(f"{PROGRESS}requeueing the job", flush=True)
            heard.clear()
            if allocation.requeue():
                _wait_for(heard)  # ending before Slurm ends us would tell a launcher that we failed
    return 1


def _wait_for(signals: set[int], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not signals and time.monotonic() < deadline:
        time.sleep(0.1)
