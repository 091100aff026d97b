"""One run at a time in a recipe's folders."""

import argparse
import os
from typing import BinaryIO

from espnet_speechgpt.artefacts.lock import lock_or_refuse


def lock_run(options: argparse.Namespace) -> list[BinaryIO]:
    """The run lasts while any process has these files open."""
    if options.dry_run:
        return []
    folders = {folder.resolve(): folder for folder in (options.expdir, options.dumpdir)}
    return [
        lock_or_refuse(folder, "run.sh")
        for folder in folders.values()
        if not folder.exists() or os.access(folder, os.W_OK)  # a read-only one can't come to harm
    ]
