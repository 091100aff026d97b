"""The Slurm job that this process runs in, if any."""

import math
import os
import subprocess


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def _call(*command: str) -> str | None:
    try:
        return subprocess.check_output(command, text=True, timeout=60).strip()
    except (OSError, subprocess.SubprocessError):  # a busy controller must not end a training
        return None


def _ask(field: str) -> str:
    if not (job := job_id()):
        return ""
    # An array's id also names its last task, so that others may be listed too.
    lines = _call("squeue", "--noheader", f"--format=%A {field}", "-j", job) or ""
    return dict(line.split() for line in lines.splitlines()).get(job, "")


def parse_duration(text: str) -> float:
    """The seconds in `[days-][hours:]minutes:seconds`. Anything else is infinite."""
    days, _, clock = text.rpartition("-")
    parts = [days or "0", *["0"] * (2 - clock.count(":")), *clock.split(":")]
    if ":" not in clock or not all(map(str.isdecimal, parts)):
        return math.inf
    return sum(int(n) * unit for n, unit in zip(parts, (86400, 3600, 60, 1), strict=True))


def seconds_left() -> float:
    return parse_duration(_ask("%L"))


def is_running() -> bool:
    """False once Slurm has begun to cancel or requeue the job."""
    return _ask("%T") == "RUNNING"


def requeue() -> bool:
    _call("scontrol", "update", f"JobId={job_id()}", "Requeue=1")  # not every site's default
    return _call("scontrol", "requeue", str(job_id())) is not None
