"""Which of `cmd.sh`'s launchers takes a job, and what it is asked for."""

import argparse
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from espnet_speechgpt.cluster.shards import SHARDS, shard_path
from espnet_speechgpt.cluster.submit import check_slot, submit
from espnet_speechgpt.cluster.ticket import LOCAL, Slot
from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.options import JOBS_A_GPU
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.training.defaults import Kind

ORDERS = "orders.yaml"


class Job(NamedTuple):
    folder: Path  # that it helps to fill
    number: int  # from 1
    total: int  # in the array
    ngpu: int  # that the jobs of a machine share

    @property
    def device(self) -> str:
        from espnet_speechgpt.devices import job_device

        return job_device(self.ngpu, self.number)

    def write(self, records: Iterable[Any]) -> None:
        write_records(shard_path(self.folder, self.number, self.total), records)


def _launcher(gpus: int, decoding: bool = False) -> str:
    names = ["cuda_cmd"] if gpus else ["decode_cmd", "train_cmd"] if decoding else ["train_cmd"]
    return next(filter(None, map(os.environ.get, names)), LOCAL)


def _threads_per_gpu() -> int:
    return int(os.environ.get("threads_per_gpu", "1"))  # noqa: SIM112  # as cmd.sh spells it


def training_slot(options: argparse.Namespace) -> Slot:
    if options.ngpu and options.cpu_ranks > 1:
        raise ValueError("--cpu_ranks is for training without GPUs: each GPU has its own rank")
    ranks = options.ngpu or options.cpu_ranks
    slot = Slot(_launcher(options.ngpu), options.ngpu, options.num_nodes, ranks, _threads_per_gpu())
    check_slot(slot)
    return slot


def run_training(
    config: Configuration, kind: Kind, name: str, inputs: dict[str, list], folder: Path
) -> None:
    """Run one of our ESPnet tasks, with the config `name`, and `inputs` as its options."""
    write_yaml(folder / "train.yaml", config.training_configs[name])
    arguments = [f"--config={folder / 'train.yaml'}", f"--output_dir={folder}"]
    arguments.append(f"--ngpu={config.options.ngpu}")
    for option, values in inputs.items():
        arguments += [f"--{option}", *values]
    submit(training_slot(config.options), folder, f"espnet_speechgpt.bin.{kind}_train", arguments)


@contextmanager
def run_jobs(
    folder: Path,
    function: Callable[..., None],
    jobs: int = 0,
    ngpu: int = 0,
    decoding: bool = False,
    **orders: Any,
) -> Iterator[None]:
    """Call `function(job, **orders)` in one job, or in an array of `jobs`, each on one GPU or none.

    The orders are all that a job goes by: it may run without the recipe's environment. Its shards
    last until the `with` block ends.
    """
    write_yaml(folder / ORDERS, to_jsonable_python(orders))
    arguments = [f"{function.__module__}:{function.__name__}", folder, f"--ngpu={ngpu}"]
    shares = {"threads_per_gpu": _threads_per_gpu(), "at_once": JOBS_A_GPU * ngpu}
    slot = Slot(_launcher(ngpu, decoding), min(ngpu, 1), **shares)
    submit(slot, folder, "espnet_speechgpt.bin.job", arguments, jobs, function.__name__)
    yield
    shutil.rmtree(folder / SHARDS, ignore_errors=True)
    (folder / ORDERS).unlink()
