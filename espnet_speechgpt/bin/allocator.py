"""The allocator's settings. They are the whole process's, so only our own commands change them."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names


def keep_freed_memory() -> None:
    """Have glibc keep freed blocks, or each new tensor faults all its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)


def collect_seldom() -> None:
    """Spare the collector its walks over what torch and transformers import, at the exit too."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
