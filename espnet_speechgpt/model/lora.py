"""Training with LoRA, through peft, which is imported only when it is used."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.weights import check_same_names, full_tensor, read_weights
from espnet_speechgpt.model.adapter import PREFIX, WEIGHTS
from espnet_speechgpt.model.quantized import import_bitsandbytes
from espnet_speechgpt.model.settings import LoraSettings

# Phi-3 computes several projections in one layer.
_FUSED = dict.fromkeys(["q_proj", "k_proj", "v_proj"], "qkv_proj")
_FUSED |= dict.fromkeys(["gate_proj", "up_proj"], "gate_up_proj")


def add_lora(llm: Any, settings: LoraSettings) -> Any:
    """Freeze `llm`, and return it wrapped with an adapter."""
    import_bitsandbytes()
    import peft

    # The head is left out: merging into it would also change an embedding tied to it.
    modules = llm.get_decoder().named_modules()
    known = {name.split(".")[-1] for name, m in modules if isinstance(m, torch.nn.Linear)}
    targets = {_FUSED[n] if _FUSED.get(n) in known else n for n in settings.targets}
    if unknown := targets - known:
        raise ValueError(f"LoRA can't adapt {sorted(unknown)}: choose from {sorted(known)}")
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=sorted(targets),
    )
    llm = peft.get_peft_model(llm, config)
    for layer in llm.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.cast_input_dtype_enabled = False  # to float32, which autocast would undo
    if llm.device.type != "meta":
        llm.load_state_dict(initial_weights(llm), strict=False)
    return llm


def initial_weights(llm: Any) -> dict[str, torch.Tensor]:
    """The adapter as peft starts it, but the same however the base was loaded or sharded."""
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
    """The unsharded adapter, named as in peft's files. Every rank must call this."""
    return {
        name.replace(".default.", "."): full_tensor(weight.detach()).cpu()
        for name, weight in llm.named_parameters()
        if ".lora_" in name
    }


def save_adapter(llm: Any, weights: dict[str, torch.Tensor], folder: Path) -> None:
    llm.peft_config["default"].save_pretrained(folder)
    save_file(weights, folder / WEIGHTS)


def load_adapter(llm: Any, folder: Path) -> None:
    import peft

    weights = read_weights(folder / WEIGHTS)
    check_same_names(set(weights), set(adapter_weights(llm)), folder / WEIGHTS)  # peft only warns
    peft.set_peft_model_state_dict(llm, weights)
