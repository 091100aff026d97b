"""Progress lines with the time left."""

import logging
import time
from datetime import timedelta

PROGRESS = "[progress] "  # marks the lines of a job's log that the user should see
log = logging.getLogger(__name__)


class Progress:
    """Reports from inside a job; `submit` shows these lines to the user."""

    def __init__(self, what: str, total: int, done: int = 0) -> None:
        self._what, self._total, self._first = what, total, done
        self._started = self._reported = time.monotonic()

    def report(self, done: int, note: str = "") -> None:
        self._reported = time.monotonic()
        pace = (self._reported - self._started) / max(1, done - self._first)
        left = timedelta(seconds=round(pace * (self._total - done)))
        log.info("%s%s %d/%d, %s left  %s", PROGRESS, self._what, done, self._total, left, note)

    def now_and_then(self, done: int, seconds: float = 30) -> None:
        if time.monotonic() - self._reported >= seconds:
            self.report(done)
