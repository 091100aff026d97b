"""A frozen base in 8 or 4 bits, through bitsandbytes."""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch


def import_bitsandbytes() -> None:
    """Import it, if it is installed, before peft or transformers does.

    On some CPUs its import downloads a kernel from the Hub, unless it can't import `kernels`.
    """
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    complaints = logging.getLogger("bitsandbytes.backends.cpu.ops")
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"], complaints.disabled = None, True  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        complaints.disabled = False
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def quantization(bits: int, dtype: torch.dtype) -> Any:
    """LLM.int8, or QLoRA's NF4. The embeddings, the head and the norms stay in `dtype`."""
    if bits not in (4, 8):
        raise ValueError(f"lm_conf.base_bits must be 8 or 4, not {bits!r}")
    if not find_spec("bitsandbytes"):
        raise ValueError("lm_conf.base_bits needs bitsandbytes: pip install bitsandbytes")
    import_bitsandbytes()
    from transformers import BitsAndBytesConfig

    if bits == 8:
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )


def keep_trainable(llm: torch.nn.Module) -> None:
    """Stop bitsandbytes from repacking 4-bit weights into a form with no backward pass."""
    for module in llm.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
