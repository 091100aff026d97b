"""One checkpoint file, always whole. It holds tensors and numbers only."""

from pathlib import Path
from typing import Any

import torch

from espnet_speechgpt.artefacts.versioned import check_version
from espnet_speechgpt.artefacts.whole import whole_file

FORMAT_VERSION = 1
FILE = "checkpoint.pt"


def _changing_state(model: torch.nn.Module) -> dict[str, Any]:
    """Everything but frozen weights, which building the model brings back."""
    parameters = model.named_parameters(remove_duplicate=False)
    frozen = {name for name, parameter in parameters if not parameter.requires_grad}
    return {name: value for name, value in model.state_dict().items() if name not in frozen}


def save_checkpoint(
    folder: Path, step: int, model: torch.nn.Module, optimizers: list[torch.optim.Optimizer]
) -> None:
    state = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "model": _changing_state(model),
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
    }
    with whole_file(folder / FILE) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a full disk behind its own error
            raise OSError(f"can't write {folder / FILE}: {error.__context__ or error}") from None


def load_checkpoint(
    folder: Path, model: torch.nn.Module, optimizers: list[torch.optim.Optimizer]
) -> int:
    """Restore the checkpoint, if there is one. Returns the number of steps done."""
    path = folder / FILE
    if not path.exists():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    check_version(state.get("format_version"), FORMAT_VERSION, path)
    if set(state["model"]) != set(_changing_state(model)):
        raise ValueError(f"{path} holds the weights of another model")
    model.load_state_dict(state["model"], strict=False)
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return state["step"]
