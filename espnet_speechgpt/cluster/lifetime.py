"""When a process ends, such as with whatever started it: `kill -9` lets that clean nothing up."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

PARENT = "SPEECHGPT_PARENT"


def when(condition: Callable[[], bool], action: Callable[[], object], every: float) -> None:
    """Call `action` from a background thread, once `condition` holds."""

    def watch() -> None:
        while True:
            with suppress(OSError):  # a network file system's passing fault
                if condition():
                    action()
                    return
            time.sleep(every)

    threading.Thread(target=watch, daemon=True).start()


def as_parent() -> dict[str, str]:
    """What to add to a child's environment, for `end_with_parent` to act there."""
    return {PARENT: str(os.getpid())}


def end_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    if not (parent := int(os.environ.pop(PARENT, 0))):
        return
    direct = os.getppid() == parent  # not if `python3` is a container's wrapper script

    def is_gone() -> bool:
        try:
            os.kill(parent, 0)
        except ProcessLookupError:
            return True
        return direct and os.getppid() != parent  # dead, but not yet reaped

    when(is_gone, lambda: os.kill(os.getpid(), by), every=0.2)


@contextmanager
def catching(signals: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Send `signals` to `handler`. Under nohup, a hang-up stays ignored."""
    before = {number: signal.getsignal(number) for number in signals}
    for number, earlier in before.items():
        if (number, earlier) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, lambda number, frame: handler(number))
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def end_if_rank() -> None:
    """End a process of torchrun's that has done its work, without finalising Python.

    FSDP keeps gloo's threads alive after their group is destroyed. On a busy machine one may still
    be freeing its last tensor as Python shuts down, and that aborts the process.
    """
    if "LOCAL_RANK" in os.environ:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)
