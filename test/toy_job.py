"""Stand-ins for the real jobs, quick to start. Files in their folder say how they behave."""

import argparse
import os
import signal
import time
from pathlib import Path

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import shard_path
from espnet_speechgpt.cluster.stopping import listening_for_stop


def note(folder, event):
    with (folder / "events").open("a") as file:
        print(event, file=file)


def events(folder):
    path = folder / "events"
    return path.read_text().splitlines() if path.exists() else []


def make_shard(folder, text, job, jobs):
    note(folder, f"start {job}")
    (folder / f"pid{job}").write_text(str(os.getpid()))
    while (folder / "hang").exists():
        time.sleep(0.05)
    if (folder / f"fail{job}").exists():
        raise ValueError(f"shard {job} is bad")
    if (folder / f"die{job}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    write_text(shard_path(folder, job, jobs), f"{text} {job}\n")


def train(folder):
    """Goes on until it is stopped, and finishes when it is started again."""
    if "saved" in events(folder):
        return note(folder, "finished")
    with listening_for_stop() as stop:
        note(folder, "training")
        while not stop.is_set():
            time.sleep(0.05)
        note(folder, "saved")
        stop.confirm(0 if (folder / "slow").exists() else 1)
    raise InterruptedError("stopped")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", nargs="?")
    parser.add_argument("--job", type=int)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    with user_facing():
        if args.text:
            make_shard(args.folder, args.text, args.job, args.jobs)
        else:
            train(args.folder)
