"""What every entry point does with a user's mistake: one line, and a non-zero exit."""

import argparse
import io
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from espnet_speechgpt.bin.allocator import collect_seldom, keep_freed_memory
from espnet_speechgpt.cluster.lifetime import end_if_rank, end_with_parent
from espnet_speechgpt.errors import complain


class OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n")


@contextmanager
def user_facing() -> Iterator[None]:
    """Log to stderr, keep libraries quiet, and turn mistakes into messages."""
    end_with_parent()
    keep_freed_memory()
    collect_seldom()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # transcripts keep their letters in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(indent)s%(message)s", defaults={"indent": "  "}))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("espnet_speechgpt").setLevel(logging.INFO)
    try:
        yield
    except (ValueError, OSError) as error:
        if os.environ.get("SPEECHGPT_TRACEBACK"):
            raise
        complain(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def run_task(name: str) -> None:
    """Run one of our ESPnet tasks, given as `module:class`."""
    with user_facing():
        pkgutil.resolve_name(f"espnet_speechgpt.tasks.{name}").main()
    end_if_rank()
