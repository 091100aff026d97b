"""Weights: reading safetensors files, and tensors that may be sharded over ranks."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def check_same_names(found: set[str], wanted: set[str], path: Path) -> None:
    if odd := sorted(found ^ wanted):
        raise ValueError(
            f"{path} doesn't fit the model: {len(wanted - found)} weights are missing and "
            f"{len(found - wanted)} are unexpected, such as {odd[0]}"
        )


def load_weights(module: torch.nn.Module, path: Path) -> None:
    fill_module(module, read_weights(path), path)


def fill_module(module: torch.nn.Module, weights: dict[str, torch.Tensor], source: Path) -> None:
    check_same_names(set(weights), set(module.state_dict()), source)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{source} doesn't fit the model: {error}") from None


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """All of a sharded tensor. Every rank must ask for it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def own_part(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def own_rows(tensor: Any) -> slice:
    """Where `own_part` lies in a weight that FSDP has sharded: it cuts as `torch.chunk` does."""
    each = math.ceil(len(tensor) / tensor.device_mesh.size())
    start = each * tensor.device_mesh.get_local_rank()
    return slice(start, start + each)


def in_groups(
    weights: Iterable[tuple[str, torch.Tensor]], most_bytes: int
) -> Iterator[dict[str, torch.Tensor]]:
    """Runs of `weights`. A weight larger than `most_bytes` is a group of its own."""
    group: dict[str, torch.Tensor] = {}
    size = 0
    for name, weight in weights:
        needs = weight.numel() * weight.element_size()
        if group and size + needs > most_bytes:
            yield group
            group, size = {}, 0
        group[name] = weight
        size += needs
    yield group
