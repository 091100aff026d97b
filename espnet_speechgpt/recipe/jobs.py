"""Which of `cmd.sh`'s launchers takes a job, and what it is asked for."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from espnet_speechgpt.cluster.submit import check_slot, submit
from espnet_speechgpt.cluster.ticket import LOCAL, Slot


def _launcher(gpus: int, decoding: bool = False) -> str:
    names = ["cuda_cmd"] if gpus else ["decode_cmd", "train_cmd"] if decoding else ["train_cmd"]
    return next(filter(None, map(os.environ.get, names)), LOCAL)


def training_slot(options: argparse.Namespace) -> Slot:
    if options.ngpu and options.cpu_ranks > 1:
        raise ValueError("--cpu_ranks is for training without GPUs: each GPU has its own rank")
    ranks = options.ngpu or options.cpu_ranks
    slot = Slot(_launcher(options.ngpu), options.ngpu, options.num_nodes, ranks)
    check_slot(slot)
    return slot


def run_training(
    options: argparse.Namespace, folder: Path, module: str, arguments: Sequence[object]
) -> None:
    submit(training_slot(options), folder, f"espnet_speechgpt.bin.{module}", arguments)


def run_jobs(
    folder: Path,
    module: str,
    arguments: Sequence[object],
    jobs: int = 0,
    ngpu: int = 0,
    decoding: bool = False,
) -> None:
    """Run one job, or an array of `jobs`. Each uses one of the `ngpu` GPUs, if there are any."""
    gpus = min(ngpu, 1)
    arguments = [*arguments, *([f"--ngpu={ngpu}"] if ngpu else [])]
    slot = Slot(_launcher(gpus, decoding), gpus)
    submit(slot, folder, f"espnet_speechgpt.bin.{module}", arguments, jobs)
