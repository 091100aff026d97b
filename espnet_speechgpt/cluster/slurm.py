"""Run a job, or an array of jobs, through Slurm, and wait.

    python -m espnet_speechgpt.cluster.slurm [--config FILE] [options] [JOB=a:b] LOG command...

`conf/slurm.conf` turns the options into sbatch's. A pre-empted job is requeued and waited for.
The exit status is 1 if any job failed. A signal such as Ctrl-C cancels the jobs.
"""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.cluster.contract import Request, ranges
from espnet_speechgpt.cluster.lifetime import catching, end_with_parent
from espnet_speechgpt.cluster.local import ENDED, ENDING
from espnet_speechgpt.cluster.queue_config import queue_command
from espnet_speechgpt.errors import complain

CONFIG = "conf/slurm.conf"
EXPORTED = "SPEECHGPT_EXPORTED"  # a job that has this variable has all of ours
PASSED, PREEMPTED, FORGOTTEN = "COMPLETED", "PREEMPTED", "no longer listed"
FINAL = {PASSED, PREEMPTED, "BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL"}
FINAL |= {"OUT_OF_MEMORY", "TIMEOUT", FORGOTTEN}
WAITING = {"PENDING", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
# Why a job waits when nothing is wrong.
USUAL_REASONS = {"None", "Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Cleaning"}
LONGEST_PAUSE = 30  # seconds between two questions to the controller


class Job(NamedTuple):
    id: str
    cluster: str = ""  # where sbatch names one, as it does with -M

    def call(self, program: str, *words: str) -> subprocess.CompletedProcess[str]:
        return _call(program, *([f"--clusters={self.cluster}"] if self.cluster else []), *words)

    def __str__(self) -> str:
        return f"{self.id} on {self.cluster}" if self.cluster else self.id


def _call(*command: str, script: str = "") -> subprocess.CompletedProcess[str]:
    # Inside another job, that job's sizes would reach ours through the environment.
    inherited = {k for k in os.environ if k.startswith("SLURM_") and "SLURM_JOB_ID" in os.environ}
    own = inherited - {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"}
    return subprocess.run(
        command,
        input=script,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env={name: value for name, value in os.environ.items() if name not in own}
        | {EXPORTED: "1"},
        start_new_session=True,  # Ctrl-C must not lose the id of a job that sbatch has queued
    )


def _script(request: Request) -> str:
    """The batch script, which runs each job through the local launcher."""
    launcher = [sys.executable, "-m", "espnet_speechgpt.cluster.local", "--append", "true"]
    threads = '--num-threads "${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}"'
    index = f"{request.name}=$SLURM_ARRAY_TASK_ID" if request.name else ""
    job = shlex.join([request.log_pattern, *request.words])
    return (
        "#!/bin/bash\n"
        # A config may export no more than PATH.
        f'[ -n "${EXPORTED}" ] || [ ! -e path.sh ] || . ./path.sh\n'
        f"exec {shlex.join(launcher)} {threads} {index} {job}\n"
    )


def _submit(request: Request) -> Job:
    options = dict(request.options)
    config = Path(options.pop("config", CONFIG))
    options.pop("max_jobs_run", None)
    sbatch, *configured = queue_command(config, options)
    if "\\" in request.log_pattern:
        raise ValueError(f"Slurm can't write to {request.log_pattern}, which has a backslash")
    # Slurm's own messages, such as that a time limit was reached, go into the job's log.
    output = request.log_pattern.replace("%", "%%")
    name = Path(request.log_pattern).name.partition(".")[0]
    command = [sbatch, "--requeue", f"--job-name={name}", *configured, *request.queue_words]
    if request.name:
        output = output.replace(request.name, "%a")
        at_once = request.number("max_jobs_run", len(request.indices))
        command.append(f"--array={ranges(request.indices, '-')}%{at_once}")
    for log in map(request.log, request.indices):
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
    command += ["--parsable", "--open-mode=append", f"--output={output}"]
    done = _call(*command, script=_script(request))
    if done.returncode:
        raise ValueError(f"{shlex.join(command)} was refused: {' '.join(done.stderr.split())}")
    return Job(*done.stdout.split()[-1].split(";"))


def _states(job: Job, request: Request) -> tuple[dict[int, str], set[str]]:
    """Return (each index's state, the unusual reasons that any waits for).

    Both are empty while the controller doesn't answer.
    """
    listing = "--noheader", "--array", "--states=all", "--format=%K %T %r"
    done = job.call("squeue", *listing, "-j", job.id)
    if done.returncode and "Invalid job id" not in done.stderr:
        return {}, set()
    lines = (line for line in done.stdout.splitlines() if not line.startswith("CLUSTER: "))
    rows = [[*line.split(maxsplit=2), ""][:3] for line in lines if line.strip()]
    listed = {index: state for index, state, _ in rows}
    states = {n: listed.get(str(n) if request.name else "N/A", FORGOTTEN) for n in request.indices}
    return states, {reason for _, state, reason in rows if state in WAITING} - USUAL_REASONS


def _waiting_for(reason: str, job: Job) -> str:
    if "held" not in reason.lower():
        return f"is waiting: {reason}"
    where = f" --clusters={job.cluster}" if job.cluster else ""
    return f"is held ({reason}), and starts only after `scontrol{where} release {job.id}`"


def _wait(job: Job, request: Request, interrupted: threading.Event) -> dict[int, str]:
    """Returns the final states. Polling, as `sbatch --wait` can be half a minute late."""
    ended: dict[int, str] = {}
    told: set[str] = set()
    started, cancelled = time.monotonic(), False
    while len(ended) < len(request.indices):
        if interrupted.is_set() and not cancelled:
            job.call("scancel", job.id)
            started, cancelled = time.monotonic(), True
        pause = min(max(0.3, (time.monotonic() - started) / 20), LONGEST_PAUSE)
        time.sleep(pause) if cancelled else interrupted.wait(pause)
        states, reasons = _states(job, request)
        for reason in sorted(reasons - told):
            print(f"  Slurm job {job} {_waiting_for(reason, job)}", file=sys.stderr)
        told = reasons
        if cancelled and not states:
            print(f"Slurm doesn't answer: check that job {job} is gone", file=sys.stderr)
            break
        for index, state in states.items():
            if index in ended or state not in FINAL:
                continue
            task = f"{job.id}_{index}" if request.name else job.id
            # Some partitions cancel a pre-empted job, where others requeue it.
            if state != PREEMPTED or cancelled or job.call("scontrol", "requeue", task).returncode:
                ended[index] = state
    return ended


def _passed(state: str, log: Path) -> bool:
    if state == FORGOTTEN:
        return log.read_bytes().endswith(f"{ENDED}0\n".encode())
    return state == PASSED


def main(argv: list[str] | None = None) -> int:
    interrupted = threading.Event()
    try:
        request = Request.parse(sys.argv[1:] if argv is None else argv)
        with catching(ENDING, lambda number: interrupted.set()):
            end_with_parent(signal.SIGTERM)
            job = _submit(request)
            print(f"  Slurm job {job}, with its log in {request.log_pattern}", file=sys.stderr)
            states = _wait(job, request, interrupted)
        if interrupted.is_set():
            return 1
        failed = {n: state for n, state in states.items() if not _passed(state, request.log(n))}
    except (ValueError, OSError) as error:
        complain(error)
        return 1
    for index, state in sorted(failed.items()):
        print(f"a job failed ({state}): see {request.log(index)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
