"""Writes that leave the old file or the complete new one, whenever the process dies."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FULL = 1 << 20  # free bytes
PARTIAL = ".partial."  # starts the name of whatever is still being written


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Report any failure as a full disk, if it is full: libraries each word that their own way."""
    try:
        yield
    except Exception as error:
        if folder.exists() and shutil.disk_usage(folder).free < FULL:
            raise OSError(f"no space left for {folder}: make room, and run again") from error
        raise


def sync(path: Path) -> None:
    """Put a file or a folder's list on the disk, so that what follows can't get there first."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _own_partial(path: Path) -> Path:
    """A name beside `path` that no other thread or process has."""
    return path.with_name(f"{PARTIAL}{secrets.token_hex(8)}{path.suffix}")


def check_writable(path: Path) -> None:
    """Refuse a protected file, which a rename would replace all the same, and a closed folder."""
    real = path.resolve()
    folder = next(parent for parent in real.parents if parent.exists())
    protected = real.exists() and not (os.access(real, os.W_OK) and real.stat().st_mode & 0o222)
    if protected or not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and rename it into place on success.

    As with a plain write, a link is followed, and a file that is replaced keeps its permissions.
    """
    check_writable(path)
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    partial = _own_partial(real)
    try:
        if real.is_file():
            partial.touch(0o600)
            shutil.copymode(real, partial)
        yield partial
        sync(partial)
        partial.replace(real)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Like `atomic_file`, for a folder that can be made again: the old one goes first."""
    partial = path.with_name(PARTIAL + path.name)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    shutil.rmtree(path, ignore_errors=True)
    partial.rename(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Like `atomic_folder`, for a place that a user names: nothing there is replaced."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists: give a new folder")
    partial = _own_partial(path)
    partial.mkdir(parents=True)
    try:
        with naming_a_full_disk(partial):
            yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def point(link: Path, target: Path) -> None:
    """Make `link` a relative symbolic link to `target`. Only another link is replaced."""
    if link.exists() and not link.is_symlink():
        raise ValueError(f"{link} is in the way of a link to {target}: move it elsewhere")
    partial = _own_partial(link)
    partial.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
    partial.replace(link)
