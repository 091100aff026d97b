"""One model on several ranks: a whole copy on each (DDP), or a slice of every weight (FSDP2)."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from espnet_speechgpt.training.ranks import Ranks


def shard(
    model: torch.nn.Module,
    layers: Iterable[torch.nn.Module],
    ranks: Ranks,
    dtype: torch.dtype,
    within_nodes: bool,
) -> None:
    """Shard the model by FSDP2. Each of `layers` is gathered only while it computes, in `dtype`.

    `within_nodes` keeps a copy on each node, so that only gradients cross the network.
    """
    on_node = int(os.environ["LOCAL_WORLD_SIZE"]) if within_nodes else ranks.size
    mesh = init_device_mesh(
        ranks.device.type, (ranks.size // on_node, on_node), mesh_dim_names=("nodes", "shards")
    )
    settings: dict[str, Any] = {
        "mesh": mesh if on_node < ranks.size else mesh["shards"],
        "mp_policy": MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32),
        "reshard_after_forward": True,  # or a validation would leave the embeddings whole
    }
    for module in (*layers, model):
        fully_shard(module, **settings)


def averaging_gradients(model: torch.nn.Module, ranks: Ranks) -> torch.nn.Module:
    """The model to call in a training step. Its gradients are the mean over the ranks."""
    if ranks.size == 1 or isinstance(model, FSDPModule):
        return model
    # A GAN leaves weights out of a pass. Looking for those also keeps DDP from regrouping its
    # buckets after a run's first step, which would make a resumed run round differently.
    return DistributedDataParallel(model, find_unused_parameters=True, gradient_as_bucket_view=True)


def accumulating(model: torch.nn.Module, last: bool) -> AbstractContextManager:
    """A context in which DDP defers its all-reduce to the `last` pass. FSDP has no room to."""
    if isinstance(model, DistributedDataParallel) and not last:
        return model.no_sync()
    return nullcontext()


def unwrapped(model: torch.nn.Module) -> Any:
    return model.module if isinstance(model, DistributedDataParallel) else model
