"""Reading safetensors files."""

from pathlib import Path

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
    weights = read_weights(path)
    check_same_names(set(weights), set(module.state_dict()), path)
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{path} doesn't fit the model: {error}") from None
