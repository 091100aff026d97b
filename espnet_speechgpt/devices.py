"""Choosing a device and a precision."""

import logging
import os
import re
from pathlib import Path

import torch

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
log = logging.getLogger(__name__)


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if _has_usable_gpu() else "cpu"
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not index.isdecimal()):
        raise ValueError(f"unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps")
    if kind != "cpu" and int(index or 0) >= (count := getattr(torch, kind).device_count()):
        raise ValueError(f"device {name}: this machine has {count} usable GPUs")
    return torch.device(name)


def _has_usable_gpu() -> bool:
    """Warns of a GPU that is too old for this torch, or whose driver is."""
    if torch.cuda.is_available():
        built_for = (re.sub(r"\D", "", name) for name in torch.cuda.get_arch_list())
        major, minor = torch.cuda.get_device_capability()
        if torch.version.hip or 10 * major + minor >= min(map(int, built_for), default=0):
            return True
    elif not Path("/dev/nvidia0").exists() or "CUDA_VISIBLE_DEVICES" in os.environ:
        return False
    log.warning(
        "using the CPU, as torch %s can't use this GPU or its driver: install a build that can, "
        "such as with `tools/install.sh --cuda12`",
        torch.__version__,
    )
    return False


def loading_threads(device: torch.device) -> int:
    """The threads that load data ahead. A CPU has no cores to spare for that."""
    return 0 if device.type == "cpu" else 4


def job_device(ngpu: int, job: int = 1) -> str:
    """A job's device: an array's jobs take turns at the first `ngpu` GPUs that they see."""
    return f"cuda:{(job - 1) % max(1, min(ngpu, torch.cuda.device_count()))}" if ngpu else "cpu"


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The dtype for a precision. `auto` is bfloat16 only where the hardware has it natively."""
    if precision == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            # The libraries may be held to fewer instructions than the processor has.
            is_free = torch.backends.cpu.get_cpu_capability() == "AVX512"
            native = device.type == "cpu" and is_free and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native else torch.float32
    if precision not in PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}: use {', '.join(PRECISIONS)}")
    if precision == ("float16" if device.type == "cpu" else "int8"):
        raise ValueError(f"{precision} is for a {'CPU' if precision == 'int8' else 'GPU'}")
    return getattr(torch, precision)


def has_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def prefers_int8(device: torch.device) -> bool:
    """Whether it is a CPU that multiplies integers quickly, but not bfloat16."""
    return device.type == "cpu" and has_avx2() and pick_dtype("auto", device) == torch.float32


def floating(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype of the parts that have no integer form."""
    return dtype if dtype.is_floating_point else pick_dtype("auto", device)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
