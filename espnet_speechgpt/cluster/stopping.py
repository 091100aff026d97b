"""How a trainer is asked to save and stop: by a signal, or by a file, which reaches every node."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.cluster.lifetime import catching

STOP_FILE = "SPEECHGPT_STOP_FILE"  # the environment variable that names it
SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


def receipt(stop_file: Path) -> Path:
    """The file in which a trainer that has stopped says how many steps it added."""
    return stop_file.with_suffix(".stopped")


@dataclass
class StopRequest:
    file: Path | None
    signalled: bool = False

    def is_set(self) -> bool:
        return self.signalled or (self.file is not None and self.file.exists())

    def confirm(self, steps_added: int) -> None:
        if self.file:
            write_text(receipt(self.file), str(steps_added))


@contextmanager
def listening_for_stop() -> Iterator[StopRequest]:
    request = StopRequest(Path(name) if (name := os.environ.get(STOP_FILE)) else None)
    signals = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    with catching(signals, lambda number: setattr(request, "signalled", True)):
        yield request
