"""Tiny trainings for tests. As a script under torchrun, this runs a list of them on every rank."""

import json
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from espnet_speechgpt.cluster.lifetime import end_if_rank
from espnet_speechgpt.cluster.stopping import StopRequest
from espnet_speechgpt.model.weight_files import WeightFiles
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.training.checkpoint import saved_steps


class Training:
    def __init__(self, task, folder, config):
        self.task, self.folder = task, folder
        self.config = {"max_steps": 10, "batch_size": 3, "checkpoint_interval": 2} | config

    def arguments(self, name, **changes):
        write_yaml(self.folder / f"{name}.yaml", self.config | changes)
        return [f"--config={self.folder / name}.yaml", f"--output_dir={self.folder / name}"]

    def __call__(self, name, **changes):
        self.task.main(cmd=self.arguments(name, **changes))
        return self.weights(name)

    def order(self, name, stop_after=None, **changes):
        """One item of the list for `on_ranks`."""
        return [
            self.task.__module__,
            self.task.__name__,
            self.arguments(name, **changes),
            stop_after,
        ]

    def weights(self, name):
        return read_all(self.folder / name / "model")

    def saved(self, name):
        return saved_steps(self.folder / name)

    def losses(self, name, part="train"):
        events = EventAccumulator(str(self.folder / name / "tensorboard")).Reload()
        tags = [tag for tag in events.Tags()["scalars"] if tag.startswith(f"{part}/loss")]
        return {(tag, event.step): event.value for tag in tags for event in events.Scalars(tag)}


def read_all(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def same(first, second):
    assert first
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@contextmanager
def stopping(passes, here=True):
    """Ask the trainer to stop once it has made this many passes."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError, match="saved step"):
        asked = count()
        patch.setattr(StopRequest, "is_set", lambda self: here and next(asked) >= passes)
        yield


def on_ranks(size, folder, orders):
    (folder / "orders.json").write_text(json.dumps(orders))
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, __file__, folder / "orders.json"], check=True, timeout=600)


def main(path):
    torch.distributed.init_process_group("gloo")
    rank, read, sizes = torch.distributed.get_rank(), WeightFiles.read, []

    def counting(*arguments):
        sizes.append((weight := read(*arguments)).numel())
        return weight

    WeightFiles.read = counting
    for module, name, arguments, stop_after in json.loads(Path(path).read_text()):
        task = getattr(import_module(module), name)
        sizes.clear()
        if stop_after is None:
            task.main(cmd=arguments)
        else:
            with stopping(stop_after, here=rank == 1):  # only one rank hears of it
                task.main(cmd=arguments)
        Path(arguments[1].partition("=")[2], f"read-by-{rank}").write_text(str(sum(sizes)))
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
    end_if_rank()
