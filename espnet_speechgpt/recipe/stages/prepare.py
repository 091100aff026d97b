"""Stage 1: the recipe's own script fills the data directories."""

import logging
import os
import shlex
import subprocess
from functools import partial
from pathlib import Path

from espnet_speechgpt.artefacts.lock import lock_or_wait
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.stage import Stage

log = logging.getLogger(__name__)


def prepare_data(config: Configuration) -> None:
    script, options = Path("local/data.sh"), config.options
    if not script.exists():
        log.info("there is no %s: using %s as it is", script, options.datadir)
        return
    # Beside the folder, as a script may take the folder's being there to mean that it is filled.
    datadir = options.datadir.resolve()
    datadir.parent.mkdir(parents=True, exist_ok=True)
    home = datadir.parent if os.access(datadir.parent, os.W_OK) else options.expdir
    tell = partial(log.info, "waiting for another run to prepare %s (%s)", options.datadir)
    with lock_or_wait(home / f".{datadir.name}.lock", tell) as lock:
        command = ["bash", str(script), str(options.datadir), *shlex.split(options.local_data_opts)]
        # The script holds the lock too, in case it outlives this run.
        if subprocess.call(command, pass_fds=[lock.fileno()]):
            raise ValueError(f"{script} failed")


STAGES = [Stage(1, "prepare data", always=prepare_data)]
