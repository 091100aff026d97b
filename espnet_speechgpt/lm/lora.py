"""LoRA through peft, imported only when it is used."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.weights import check_same_names, read_weights
from espnet_speechgpt.settings import Settings

WEIGHTS = "adapter_model.safetensors"


class LoraSettings(Settings):
    rank: PositiveInt = 8
    alpha: PositiveFloat = 16
    dropout: float = Field(0.0, ge=0, lt=1)
    targets: list[str] = Field(["q_proj", "k_proj", "v_proj", "o_proj"], min_length=1)


def add_adapter(llm: Any, settings: LoraSettings) -> Any:
    """Freeze `llm` and wrap it."""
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


def _adapter_weights(llm: Any) -> dict[str, Any]:
    import peft

    return peft.get_peft_model_state_dict(llm, save_embedding_layers=False)


def save_adapter(llm: Any, folder: Path) -> None:
    llm.peft_config["default"].save_pretrained(folder)
    save_file(_adapter_weights(llm), folder / WEIGHTS)


def load_adapter(llm: Any, folder: Path) -> None:
    import peft

    weights = read_weights(folder / WEIGHTS)
    check_same_names(set(weights), set(_adapter_weights(llm)), folder / WEIGHTS)  # peft only warns
    peft.set_peft_model_state_dict(llm, weights)
