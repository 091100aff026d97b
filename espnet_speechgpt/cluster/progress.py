"""Progress lines with the time left."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

PROGRESS = "[progress] "  # marks the lines of a job's log that the user should see
QUIET_SECONDS = 25  # after which a job says how far it is
SILENT_SECONDS = 29  # or else its stage says that it is still there
log = logging.getLogger(__name__)


class Progress:
    """Reports from inside a job; `submit` shows these lines to the user."""

    def __init__(self, what: str, total: int, done: int = 0) -> None:
        self._what, self._total, self._first = what, total, done
        self._started = self.reported = time.monotonic()

    def report(self, done: int, note: str = "") -> None:
        self.reported = time.monotonic()
        pace = (self.reported - self._started) / max(1, done - self._first)
        left = timedelta(seconds=round(pace * (self._total - done)))
        log.info("%s%s %d/%d, %s left  %s", PROGRESS, self._what, done, self._total, left, note)


def tracked[T](items: Iterable[T], what: str, total: int, job: int, jobs: int) -> Iterator[T]:
    """Yield a job's items, and report its progress about every half minute."""
    progress = Progress(f"job {job} of {jobs}: {what}", total)
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - progress.reported >= QUIET_SECONDS:
            progress.report(done)


@contextmanager
def heartbeat(what: str) -> Iterator[None]:
    """A context that says that it is still working, whenever nothing else has been logged."""
    started = heard = time.monotonic()
    done, package = threading.Event(), logging.getLogger("espnet_speechgpt")

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            nonlocal heard
            heard = time.monotonic()

    def beat() -> None:
        while not done.wait(max(0.01, heard + SILENT_SECONDS - time.monotonic())):
            if (now := time.monotonic()) >= heard + SILENT_SECONDS:
                log.info("still making %s, after %s", what, timedelta(seconds=round(now - started)))

    package.addHandler(listener := Listener())
    if log.isEnabledFor(logging.INFO):
        threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        package.removeHandler(listener)
