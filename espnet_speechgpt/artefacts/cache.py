"""The user's cache."""

import atexit
import os
import shutil
import stat
import tempfile
from functools import cache
from pathlib import Path

NAME = "espnet_speechgpt"


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or among the temporary files where no such can be made."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", NAME, name)
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # a container's user may have a read-only home, or none
        return temporary_cache_folder(name)
    return folder.resolve()


def temporary_cache_folder(name: str) -> Path:
    (folder := _private_folder(Path(tempfile.gettempdir())) / name).mkdir(exist_ok=True)
    return folder


@cache
def _private_folder(parent: Path) -> Path:
    """A folder in `parent` that nobody else can write to, as it will hold compiled code."""
    folder = parent.resolve() / f"{NAME}-{os.getuid()}"
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        status = folder.lstat()
        if (status.st_uid, status.st_mode & ~0o7000) != (os.getuid(), stat.S_IFDIR | 0o700):
            folder = Path(tempfile.mkdtemp(prefix=NAME, dir=parent))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
