"""Hand one of our entry points to the launcher that `cmd.sh` names, and wait."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from espnet_speechgpt.cluster import allocation
from espnet_speechgpt.cluster.contract import ranges
from espnet_speechgpt.cluster.lifetime import as_parent
from espnet_speechgpt.cluster.local import thread_share
from espnet_speechgpt.cluster.logs import Follower, cause_of_failure
from espnet_speechgpt.cluster.shards import missing_shards
from espnet_speechgpt.cluster.ticket import Slot, Ticket

JOB = "JOB_INDEX"  # not `JOB`, which a launcher would also replace in a user's folder names
_OURS = ("espnet_speechgpt.cluster.local", "espnet_speechgpt.cluster.slurm")
_JOB_MEMORY = "ask for more with --mem in cmd.sh, or on one machine lower --nj"
_TRAINING_MEMORY = (
    "lower micro_batch_size, or ask for more with --mem in cmd.sh; for an LM, also set "
    "gradient_checkpointing: true, parallelism: fsdp on more ranks, or lm_conf.base_bits under LoRA"
)
log = logging.getLogger(__name__)


def check_slot(slot: Slot) -> None:
    if slot.nodes > 1 and not slot.is_queue and not allocation.job_id():
        raise ValueError(f"--num_nodes {slot.nodes} needs a queue: choose one in cmd.sh")


def submit(
    slot: Slot,
    folder: Path,
    module: str,
    arguments: Sequence[object],
    jobs: int = 0,
    name: str = "",
) -> None:
    """Run `module`. With `jobs`, run it for each of that many shards that `folder` lacks."""
    name = name or module.rpartition(".")[2]  # of its logs
    pattern = str(folder / "log" / (f"{name}.{JOB}.log" if jobs else f"{name}.log"))

    def log_of(index: int) -> Path:
        return Path(pattern.replace(JOB, str(index)))

    ticket = Ticket.issue(folder, module, list(map(str, arguments)), jobs, slot)
    try:
        if indices := missing_shards(folder, jobs) if jobs else [0]:
            for earlier in filter(Path.exists, map(log_of, indices)):
                earlier.replace(earlier.with_suffix(f".{earlier.stat().st_mtime_ns}.log"))
            status = _wait(_command(ticket, indices, pattern), ticket, log_of(indices[0]))
    finally:
        ticket.path.unlink(missing_ok=True)
    if indices and status != 0:
        failed = (missing_shards(folder, jobs) if jobs else []) or indices
        first = log_of(failed[0])
        if not first.exists() or not first.stat().st_size:
            raise ValueError(f"{name} never started: `{slot.launcher}` failed, as it says above")
        which = f" in job {ranges(failed, '-')} of {jobs}" if jobs else ""
        cause = cause_of_failure(first, _TRAINING_MEMORY if slot.ranks else _JOB_MEMORY)
        raise ValueError(f"{name} failed{which}: {cause} (see {first})")
    shutil.rmtree(ticket.path.parent, ignore_errors=True)


def _command(ticket: Ticket, indices: list[int], log_pattern: str) -> list[str]:
    slot = ticket.slot
    command = [*shlex.split(slot.launcher), "--gpu", str(slot.gpus)]
    given = {word.replace("_", "-").partition("=")[0] for word in command}
    if slot.is_queue:
        if slot.nodes > 1:
            command += ["--num-nodes", str(slot.nodes)]
        threads = max(slot.ranks, slot.gpus * slot.threads_per_gpu)
        if threads > 1 and "--num-threads" not in given:
            command += ["--num-threads", str(threads)]
    elif ticket.jobs and not given & {"--num-threads", "--max-jobs-run"}:
        # So that a shard rounds the same when it is redone alone.
        command += ["--num-threads", str(thread_share(ticket.jobs))]
        command += ["--max-jobs-run", str(slot.at_once)] if slot.at_once else []
    is_own = slot.uses(*_OURS)
    if ticket.jobs:  # Kaldi's take one range, in which the jobs of finished shards end at once
        command.append(f"{JOB}={ranges(indices, ':') if is_own else f'{indices[0]}:{indices[-1]}'}")
    if not is_own and re.search(r"[^\w@+=:,./-]", str(ticket.folder)):
        raise ValueError(
            f"`{slot.launcher}` would hand {ticket.folder} to a shell unquoted: "
            "use folders without spaces or special characters"
        )
    job = [sys.executable, "-m", "espnet_speechgpt.cluster.job", str(ticket.path)]
    return [*command, log_pattern, *job, *([JOB] if ticket.jobs else [])]


def _wait(command: list[str], ticket: Ticket, log_path: Path) -> int:
    # Another launcher would pass this on to machines where our process doesn't exist.
    parent = as_parent() if ticket.slot.uses(*_OURS) else {}
    launcher = subprocess.Popen(command, env=os.environ | parent)
    follower, running = Follower(log_path), True
    try:
        while running:
            time.sleep(0.1)
            running = launcher.poll() is None
            for message in follower.news():
                log.info("%s", message)
    except KeyboardInterrupt:
        ticket.path.unlink(missing_ok=True)
        launcher.terminate()
        log.info("cancelling the jobs%s", "; training saves first" if ticket.slot.ranks else "")
        launcher.wait()
        raise
    return launcher.returncode
