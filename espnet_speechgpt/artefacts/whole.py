"""Writes that leave the old file or the whole new one, whenever the process dies."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FULL = 1 << 20  # free bytes


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Libraries report it each in their own way, and a job's log may have had no room to."""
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


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write to, and rename it into place on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Like `whole_file`, for a folder that can be made again: the old one goes first."""
    partial = path.with_name(f".partial.{path.name}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    shutil.rmtree(path, ignore_errors=True)
    partial.rename(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Like `whole_folder`, for a place that a user names: nothing there is replaced."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists: give a new folder")
    partial = path.with_name(f".partial.{os.getpid()}.{path.name}")
    partial.mkdir(parents=True)
    try:
        with naming_a_full_disk(partial):
            yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def point(link: Path, target: Path) -> None:
    """Make `link` a relative symbolic link to `target`. Only another link is replaced."""
    if link.exists() and not link.is_symlink():
        raise ValueError(f"{link} is in the way of a link to {target}: move it elsewhere")
    partial = link.with_name(f".partial.{link.name}")
    partial.unlink(missing_ok=True)
    partial.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
    partial.replace(link)
