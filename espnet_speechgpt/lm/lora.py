"""LoRA through peft, imported only when it is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.weights import check_same_names, read_weights, whole
from espnet_speechgpt.lm.quantized import import_bitsandbytes
from espnet_speechgpt.lm.settings import LoraSettings
from espnet_speechgpt.lm.weight_files import WeightFiles

WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."  # of every name, in a model that peft has wrapped


def add_adapter(llm: Any, settings: LoraSettings) -> Any:
    """Freeze `llm` and wrap it."""
    import_bitsandbytes()
    import peft

    # The head is left out: merging into it would also change an embedding tied to it.
    known = {name.split(".")[-1] for name, _ in llm.named_modules() if name.endswith("_proj")}
    if unknown := set(settings.targets) - known:
        raise ValueError(f"LoRA can't adapt {sorted(unknown)}: choose from {sorted(known)}")
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=settings.targets,
    )
    return peft.get_peft_model(llm, config)


def first_values(llm: Any) -> dict[str, torch.Tensor]:
    """The adapter as peft starts it, but drawn so that the way the base was loaded has no say."""
    generator = torch.Generator().manual_seed(torch.initial_seed())
    values = {}
    for name, weight in llm.named_parameters():
        if ".lora_" in name:
            bound = weight.shape[1] ** -0.5 if ".lora_A." in name else 0
            values[name] = torch.empty(weight.shape).uniform_(-bound, bound, generator=generator)
    return values


def name_in_base(name: str) -> str:
    return name.removeprefix(PREFIX).replace(".base_layer.", ".")


def adapter_weights(llm: Any) -> dict[str, torch.Tensor]:
    """Whole, and named as in peft's files. Every rank must ask for them."""
    return {
        name.replace(".default.", "."): whole(weight.detach()).cpu()
        for name, weight in llm.named_parameters()
        if ".lora_" in name
    }


def save_adapter(llm: Any, weights: dict[str, torch.Tensor], folder: Path) -> None:
    llm.peft_config["default"].save_pretrained(folder)
    save_file(weights, folder / WEIGHTS)


def merged(
    llm: Any, adapter: dict[str, torch.Tensor], base: WeightFiles
) -> Iterator[tuple[str, torch.Tensor]]:
    """The base as it is on the disk, not as it was rounded for training, plus the adapter."""
    config = llm.peft_config["default"]
    for name in base:
        weight, stem = base.read(name).float(), PREFIX + name.removesuffix(".weight")
        if (down := adapter.get(f"{stem}.lora_A.weight")) is not None:
            up = adapter[f"{stem}.lora_B.weight"]
            weight = weight + up @ down * (config.lora_alpha / config.r)
        yield name, weight


def load_adapter(llm: Any, folder: Path) -> None:
    import peft

    weights = read_weights(folder / WEIGHTS)
    check_same_names(set(weights), set(adapter_weights(llm)), folder / WEIGHTS)  # peft only warns
    peft.set_peft_model_state_dict(llm, weights)
