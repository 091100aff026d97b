"""Weights: reading safetensors files, and tensors that may be sharded over ranks."""

import math
import re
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


def check_same_names(stored: set[str], expected: set[str], path: Path) -> None:
    if odd := sorted(stored ^ expected):
        raise ValueError(
            f"{path} doesn't fit the model: {len(expected - stored)} weights are missing and "
            f"{len(stored - expected)} are unexpected, such as {odd[0]}"
        )


def renamed(weights: dict[str, torch.Tensor], rules: dict[str, str]) -> dict[str, torch.Tensor]:
    """Another toolkit's weights under our names. Each rule is a pattern and its replacement."""
    for pattern, replacement in rules.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def load_weights(module: torch.nn.Module, path: Path) -> None:
    fill_module(module, read_weights(path), path)


def fill_module(module: torch.nn.Module, weights: dict[str, torch.Tensor], source: Path) -> None:
    check_same_names(set(weights), set(module.state_dict()), source)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{source} doesn't fit the model: {error}") from None


def full_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """All of a sharded tensor. Every rank must ask for it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def local_rows(tensor: Any) -> slice:
    """The rows of a weight that `local_shard` holds. FSDP cuts as `torch.chunk` does."""
    mesh = getattr(tensor, "device_mesh", None)
    each = math.ceil(len(tensor) / (mesh.size() if mesh else 1))
    start = min(len(tensor), each * (mesh.get_local_rank() if mesh else 0))
    return slice(start, min(len(tensor), start + each))


def in_groups(
    weights: Iterable[tuple[str, torch.Tensor]], max_bytes: int
) -> Iterator[dict[str, torch.Tensor]]:
    """Runs of `weights`. A weight larger than `max_bytes` is a group of its own."""
    group: dict[str, torch.Tensor] = {}
    size = 0
    for name, weight in weights:
        needs = weight.numel() * weight.element_size()
        if group and size + needs > max_bytes:
            yield group
            group, size = {}, 0
        group[name] = weight
        size += needs
    yield group
