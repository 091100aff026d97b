"""Short hashes of values, files and folders."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.artefacts.cache import cache_folder

LENGTH = 16
SMALL_FILE = 1 << 20  # bytes


def fingerprint(value: Any) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:LENGTH]


def file_fingerprint(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def file_stamp(path: Path) -> tuple[int, int]:
    """Return (size, time of the last write), a cheap sign that a file has changed."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def remembered(
    path: Path, cache: Path | None = None, digest: Callable[[Path], str] = file_fingerprint
) -> str:
    """`digest(path)`, kept in `cache` or the user's until the file changes: it can take minutes."""
    if path.stat().st_size < SMALL_FILE:
        return digest(path)
    # Unlike the time of the last write, that of the last change can't be set back.
    stamp = file_stamp(path), path.stat().st_ctime_ns
    name = fingerprint([str(path.resolve()), stamp, digest.__name__])
    with suppress(OSError):
        return ((cache or cache_folder("hashes")) / name).read_text()
    value = digest(path)
    with suppress(OSError):  # a cache may be read-only
        write_text((cache or cache_folder("hashes")) / name, value)
    return value


def pretrained_fingerprint(name: str, cache: Path) -> str:
    """Identify a Hub model by its name, and a local one by its contents."""
    path = Path(name)
    if path.is_file():
        return remembered(path, cache)
    return folder_fingerprint(path, cache, "*") if path.is_dir() else name


def folder_fingerprint(folder: Path, cache: Path, pattern: str = "**/[!.]*") -> str:
    files = filter(Path.is_file, folder.glob(pattern))
    return fingerprint({str(path.relative_to(folder)): remembered(path, cache) for path in files})
