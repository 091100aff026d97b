"""What a launcher runs: `python -m espnet_speechgpt.cluster.job TICKET [INDEX]`."""

import os
import runpy
import shlex
import sys
from pathlib import Path

from espnet_speechgpt.artefacts.lock import lock_or_wait
from espnet_speechgpt.cluster.lifetime import when
from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.cluster.shards import shard_path
from espnet_speechgpt.cluster.supervisor import supervise
from espnet_speechgpt.cluster.ticket import Ticket

WITHDRAWN = "error: the run that submitted this job has ended"


def run_here(ticket: Ticket, index: int) -> None:
    if ticket.jobs and shard_path(ticket.folder, index, ticket.jobs).exists():
        return
    share = ["--job", str(index), "--jobs", str(ticket.jobs)] if ticket.jobs else []
    sys.argv = [ticket.module, *ticket.arguments, *share]
    runpy.run_module(ticket.module, run_name="__main__")


def _give_up() -> None:
    os.write(2, f"{WITHDRAWN}\n".encode())
    os._exit(1)


def main(path: str, index: str = "0") -> None:
    try:
        ticket = Ticket.read(Path(path))
    except FileNotFoundError:
        sys.exit(WITHDRAWN)
    print("# python -m", shlex.join([ticket.module, *ticket.arguments]), flush=True)
    if not ticket.slot.ranks:
        when(ticket.withdrawn, _give_up, every=1)

    def tell(holder: str) -> None:
        print(f"{PROGRESS}waiting for an earlier run's job to end ({holder})", flush=True)

    with lock_or_wait(ticket.path.with_name(f"{index}.lock"), tell):
        if ticket.slot.ranks:
            sys.exit(supervise(ticket))
        run_here(ticket, int(index))


if __name__ == "__main__":
    main(*sys.argv[1:])
