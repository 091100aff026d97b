"""The processes of one training, as torchrun starts them. One process alone is a group of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from espnet_speechgpt.devices import pick_device

PATIENCE = timedelta(hours=1)  # the others wait while the first rank writes a large model


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    size: int = 1
    device: torch.device = field(default=torch.device("cpu"))

    @property
    def is_first(self) -> bool:
        return self.own == 0

    def sum(self, value: float) -> float:
        if self.size == 1:
            return float(value)
        total = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return float(total)

    def any(self, holds: bool) -> bool:
        return self.sum(holds) > 0

    def gather[T](self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def wait_for_all(self) -> None:
        self.sum(0)


@contextmanager
def joined(ngpu: int) -> Iterator[Ranks]:
    size, own, on_node = 1, 0, 0
    if "LOCAL_RANK" in os.environ:
        size, own, on_node = (int(os.environ[n]) for n in ("WORLD_SIZE", "RANK", "LOCAL_RANK"))
    if ngpu > size:
        raise ValueError(
            f"each GPU needs a process: start this with torchrun --nproc-per-node {ngpu}"
        )
    device = pick_device(f"cuda:{on_node}" if ngpu else "cpu")
    if ngpu:
        torch.cuda.set_device(device)
    starts = size > 1 and not dist.is_initialized()
    if starts:
        dist.init_process_group("nccl" if ngpu else "gloo", timeout=PATIENCE)
    yield Ranks(own, size, device)
    if starts:  # not after an error, when it would wait for ranks that are waiting for us
        dist.destroy_process_group()
