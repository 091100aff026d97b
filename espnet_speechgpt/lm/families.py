"""The kinds of LLM that can be a backbone."""

from pathlib import Path
from typing import Any

# Our own layers compute what these do, and tests hold them to transformers'.
FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def check_backbone(config: Any, name: str | Path) -> None:
    if config.model_type not in FAMILIES:
        raise ValueError(
            f"{name} is a {config.model_type} model, which packing and decoding don't support: "
            f"use one of {', '.join(FAMILIES)}"
        )
    if (rope := config.rope_parameters["rope_type"]) in ("dynamic", "longrope"):
        raise ValueError(
            f"{name} uses {rope} rotary scaling, where a batch's longest sample changes the others"
        )


def windows_of(config: Any) -> list[int | None]:
    """For each layer, how many positions a token sees, itself included. `None` is all."""
    window = None if config.model_type == "llama" else config.sliding_window
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [window if kind == "sliding_attention" else None for kind in kinds]
