"""What a backbone's config says about how it can be run."""

from pathlib import Path
from typing import Any

# Any other architecture trains through transformers' own attention masks and cross-entropy.
# test_fast_paths.py holds our packed attention and chunked loss to those, for each of these.
FAST_TRAINING = {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe"}
FAST_TRAINING |= {"gemma3_text", "olmo2", "phi3", "smollm3"}


def check_backbone(config: Any, name: str | Path) -> None:
    """Refuse what the config alone rules out. `SpeechLM.verify` tries the rest."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise ValueError(f"{name} is a {config.model_type} model, which is not a causal LM")
    if _rope_type(config) == "dynamic":
        raise ValueError(
            f"{name} uses dynamic rotary scaling, where a batch's longest sample changes the others"
        )


def context_length(config: Any) -> int:
    """The most positions. LongRoPE would rescale a whole batch once one sample passed its first."""
    if _rope_type(config) == "longrope":
        return config.rope_parameters["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", 2**31)


def has_static_shapes(config: Any) -> bool:
    """Whether no layer looks at a tensor's values, so that it can be compiled and recorded."""
    is_dense = config.model_type in FAST_TRAINING - {"qwen3_moe"}
    capped = getattr(config, "attn_logit_softcapping", None)
    return is_dense and not capped and _rope_type(config) != "longrope"


def _rope_type(config: Any) -> str | None:
    return (getattr(config, "rope_parameters", None) or {}).get("rope_type")


def finish_logits(logits: Any, config: Any) -> Any:
    """A head's output in float32, scaled and capped as the architecture does after its head."""
    scale = getattr(config, "logit_scale", 1) / getattr(config, "logits_scaling", 1)
    logits = logits.float() if scale == 1 else logits.float() * scale
    cap = getattr(config, "final_logit_softcapping", None)
    return (logits / cap).tanh() * cap if cap else logits
