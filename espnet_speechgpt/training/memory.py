"""How much memory a training took, and what to change when it runs out."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def peak_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


@contextmanager
def advising(remedies: list[str]) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA's allocator has an error of its own.
        words = ("can't allocate memory", "Cannot allocate memory", "out of memory", "bad_alloc")
        own = isinstance(error, (MemoryError, torch.OutOfMemoryError))
        if not own and not any(word in str(error) for word in words):
            raise
        advice = "; or ".join(remedies) or "use a larger device or a smaller model"
        raise ValueError(f"out of memory: {advice}") from error
