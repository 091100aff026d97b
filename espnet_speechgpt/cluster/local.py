"""Run a job, or an array of jobs, on this machine.

    python -m espnet_speechgpt.cluster.local [--max-jobs-run N] [JOB=a:b] LOG command...

The index replaces `JOB` in the log's name and in the command, which runs through bash.
The exit status is 1 if any job failed. Options that size a queue's slot have no effect here.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def run_job(words: list[str], log: Path, threads: int) -> bool:
    command = " ".join(word if word in _OPERATORS else shlex.quote(word) for word in words)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", encoding="utf-8") as file:
        print(f"# {command}", file=file, flush=True)
        status = subprocess.call(
            ["bash", "-o", "pipefail", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env={"OMP_NUM_THREADS": str(threads), **os.environ},
        )
        print(f"# Ended with status {status}", file=file)
    if status != 0:
        print(f"a job failed: see {log}", file=sys.stderr)
    return status == 0


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    for option in ("--gpu", "--mem", "--num-threads", "--config"):
        parser.add_argument(option)
    parser.add_argument("--max-jobs-run", type=int, default=usable_cores())
    parser.add_argument("words", nargs=argparse.REMAINDER)
    args = parser.parse_args(argv)
    jobs = [args.words]
    if args.words and (array := re.fullmatch(r"(\w+)=(\d+):(\d+)", args.words[0])):
        indices = range(int(array[2]), int(array[3]) + 1)
        jobs = [[word.replace(array[1], str(i)) for word in args.words[1:]] for i in indices]
    if not jobs or len(jobs[0]) < 2:
        parser.error("give a log, a command, and for an array a range that isn't empty")
    at_once = min(len(jobs), args.max_jobs_run)
    threads = max(1, usable_cores() // at_once)
    with ThreadPoolExecutor(at_once) as pool:
        passed = list(pool.map(lambda job: run_job(job[1:], Path(job[0]), threads), jobs))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
