"""Short hashes of values, files and folders."""

import hashlib
import json
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.whole import write_text

LENGTH = 16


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


def pretrained_fingerprint(name: str, cache: Path) -> str:
    """Identify a Hub model by its name, and a local one by its contents.

    `cache` remembers each file's hash, as a large model takes minutes to read.
    """
    folder = Path(name)
    if not folder.is_dir():
        return name
    hashes = {}
    for path in filter(Path.is_file, folder.iterdir()):
        entry = cache / fingerprint([str(path.resolve()), file_stamp(path)])
        if not entry.exists():
            write_text(entry, file_fingerprint(path))
        hashes[path.name] = entry.read_text()
    return fingerprint(hashes)
