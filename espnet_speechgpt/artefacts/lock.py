"""Locks that the system releases when their holder dies, however it dies."""

import fcntl
import logging
import math
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

PATIENCE = 3.0  # seconds; the processes of a killed run take a moment to go
log = logging.getLogger(__name__)


def lock_or_refuse(folder: Path, user: str) -> BinaryIO:
    """Keep `folder` for ourselves until the returned file is closed."""
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder / ".lock").open("a+b", buffering=0)
    if not _take(file, PATIENCE):
        with file:
            raise ValueError(
                f"another {user} is using {folder} ({_holder(file)}): wait for it, or stop it"
            )
    return file


def lock_or_wait(path: Path, tell: Callable[[str], None]) -> BinaryIO:
    """Lock `path`, however long that takes. After a while, `tell` gets the holder's name."""
    file = path.open("a+b", buffering=0)
    if not _take(file, PATIENCE):
        tell(_holder(file))
        _take(file, math.inf)
    return file


def _take(file: BinaryIO, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        except OSError:  # Lustre, for one, can be mounted without locks
            log.warning("%s can't be locked: start only one run at a time there", file.name)
            return True
        else:
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
            return True


def _holder(file: BinaryIO) -> str:
    file.seek(0)
    return file.read().decode()
