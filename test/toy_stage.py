"""Submits toy jobs as a stage would: toy_stage.py LAUNCHER FOLDER JOBS. No jobs is a training."""

import sys
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.submit import submit
from espnet_speechgpt.cluster.ticket import Slot

TEXT = 'it\'s $HOME; `false` "JOB" *'
HERE = Path(__file__).parent
ENVIRONMENT = {"PYTHONPATH": str(HERE)}


def command(launcher, folder, jobs=0):
    return [sys.executable, __file__, launcher, str(folder), str(jobs)]


if __name__ == "__main__":
    launcher, folder, jobs = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    with user_facing():
        slot = Slot(launcher, ranks=0 if jobs else 1)
        submit(slot, folder, "toy_job", [folder, TEXT] if jobs else [folder], jobs)
