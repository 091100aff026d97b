"""Scalar steps that a compiler can turn into vector code, and the threads that run kernels."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from espnet_speechgpt.artefacts.cache import cache_folder, temporary_cache_folder
from espnet_speechgpt.artefacts.fingerprint import fingerprint

# Only sums may be reordered. Elsewhere a loop's vector and scalar forms would round differently,
# and which of them runs depends on where the arrays lie.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
# For a function that only kernels call.
inner: Any = partial(numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
inlined: Any = partial(inner, forceinline=True)
_one_at_a_time = threading.Lock()  # not every thread pool of numba's can take two callers


def kernel(function: Any) -> Any:
    """Compile a function that Python calls: only once, if there is a folder to cache it in."""
    chosen, folder = numba.config.CACHE_DIR, _cache_folder()
    numba.config.CACHE_DIR = str(folder or "")
    try:
        return numba.njit(function, cache=bool(folder), no_cfunc_wrapper=True, **_OPTIONS)
    finally:
        numba.config.CACHE_DIR = chosen


@cache
def _cache_folder() -> Path | None:
    """A writable cache folder, named after all the sources, as numba tracks only one file."""
    here = Path(__file__).parent
    sources = fingerprint([path.read_text("utf-8") for path in sorted(here.glob("*.py"))])
    for place in (
        lambda: Path(numba.config.CACHE_DIR or here / "__pycache__"),
        partial(cache_folder, "kernels"),
        partial(temporary_cache_folder, "kernels"),
    ):
        with suppress(OSError):
            (folder := place() / sources).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


@contextmanager
def torch_threads() -> Iterator[None]:
    """A context in which kernels run on as many threads as torch may use."""
    with _one_at_a_time:
        count = torch.get_num_threads()
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != count:  # numba's start changes the OpenMP that they share
            torch.set_num_threads(count)
        yield


@intrinsic
def pointer(typer: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@inlined
def to_bfloat16(value: float) -> Any:
    """The bits of the nearest bfloat16."""
    bits = np.float32(value).view(np.uint32)
    return np.uint16((bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))) >> 16)


@inlined
def exp(value: Any) -> Any:
    """e ** value, to a relative 1e-5, in a form that a loop can vectorise."""
    f = np.float32
    power = value * f(1.4426950408889634)
    power = f(-126) if power < f(-126) else f(126) if power > f(126) else power
    exponent = np.rint(power)
    x = (power - exponent) * f(0.6931471805599453)
    series = f(1 / 6) + x * (f(1 / 24) + x * (f(1 / 120) + x * f(1 / 720)))
    scale = np.int32((np.int32(exponent) + np.int32(127)) << np.int32(23)).view(np.float32)
    return (f(1) + x * (f(1) + x * (f(0.5) + x * series))) * scale


@inlined
def sigmoid(value: Any) -> Any:
    return np.float32(1) / (np.float32(1) + exp(-value))


@inner(fastmath={"reassoc", "contract"})
def total(values: np.ndarray, squared: bool) -> Any:
    result = np.float32(0)
    for index in range(len(values)):
        result += values[index] * values[index] if squared else values[index]
    return result
