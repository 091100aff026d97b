"""Short hashes of values, files and folders."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.whole import write_text

LENGTH = 16
SMALL_FILE = 1 << 20  # bytes


def fingerprint(value: Any) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:LENGTH]


def file_fingerprint(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def file_stamp(path: Path) -> tuple[int, int]:
    """A cheap sign that a file has changed."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def remembered(path: Path, cache: Path, digest: Callable[[Path], str] = file_fingerprint) -> str:
    """`digest(path)`, kept in `cache` until the file changes: a large one takes minutes to read."""
    if path.stat().st_size < SMALL_FILE:
        return digest(path)
    entry = cache / fingerprint([str(path.resolve()), file_stamp(path), digest.__name__])
    if not entry.exists():
        write_text(entry, digest(path))
    return entry.read_text()


def pretrained_fingerprint(name: str, cache: Path) -> str:
    """Identify a Hub model by its name, and a local one by its contents."""
    path = Path(name)
    if path.is_file():
        return remembered(path, cache)
    return folder_fingerprint(path, cache, "*") if path.is_dir() else name


def folder_fingerprint(folder: Path, cache: Path, pattern: str = "**/[!.]*") -> str:
    files = filter(Path.is_file, folder.glob(pattern))
    return fingerprint({str(path.relative_to(folder)): remembered(path, cache) for path in files})
