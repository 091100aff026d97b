"""Run a job, or an array of jobs, on this machine.

    python -m espnet_speechgpt.cluster.local [--max-jobs-run N] [JOB=a:b] LOG command...

The index replaces `JOB` in the log's name and in the command, which runs through bash.
The exit status is 1 if any job failed. The jobs share the cores, unless `--num-threads` says how
many each gets. Other options that size a queue's slot have no effect here.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque

from espnet_speechgpt.cluster.contract import Request
from espnet_speechgpt.cluster.lifetime import catching, end_with_parent
from espnet_speechgpt.errors import complain

STARTED, ENDED = "# Started on ", "# Ended with status "
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_share(jobs: int) -> int:
    return max(1, usable_cores() // jobs)


class _Array:
    def __init__(self, request: Request) -> None:
        self._request, self._waiting = request, deque(request.indices)
        self._at_once = min(len(self._waiting), request.number("max_jobs_run", usable_cores()))
        self._threads = request.number("num_threads", thread_share(self._at_once))
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._passed, self._ending = True, False

    def run(self) -> bool:
        with catching([*ENDING, signal.SIGUSR1], self._pass_on):
            while self._running or (self._waiting and not self._ending):
                while self._waiting and len(self._running) < self._at_once and not self._ending:
                    self._start(self._waiting.popleft())
                time.sleep(0.02)
                for index in [n for n, job in self._running.items() if job.poll() is not None]:
                    self._finish(index)
        return self._passed and not self._waiting

    def _pass_on(self, number: int) -> None:
        """Send a signal on to the jobs. We outlive them: a queue would kill what is left."""
        self._ending |= number in ENDING
        for job in self._running.values():
            job.send_signal(signal.SIGTERM if number in ENDING else number)

    def _start(self, index: int) -> None:
        log, command = self._request.log(index), self._request.command(index)
        log.parent.mkdir(parents=True, exist_ok=True)
        if "append" not in self._request.options:
            log.write_bytes(b"")
        with log.open("ab", buffering=0) as file:
            file.write(os.fsencode(f"{STARTED}{socket.gethostname()}: {command}\n"))
            self._running[index] = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env={"OMP_NUM_THREADS": str(self._threads), **os.environ},
            )

    def _finish(self, index: int) -> None:
        status, log = self._running.pop(index).returncode, self._request.log(index)
        self._passed &= status == 0
        if status != 0 and not self._ending:
            print(f"a job failed: see {log}", file=sys.stderr)
        with log.open("a") as file:
            print(f"{ENDED}{status if status >= 0 else 128 - status}", file=file)


def main(argv: list[str] | None = None) -> int:
    end_with_parent(signal.SIGTERM)
    try:
        return 0 if _Array(Request.parse(sys.argv[1:] if argv is None else argv)).run() else 1
    except (ValueError, OSError) as error:
        complain(error)
        return 1


if __name__ == "__main__":
    sys.exit(main())
