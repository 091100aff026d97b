"""Start one node's ranks. The arguments are a ticket, and where several nodes meet."""

import logging
import os
import signal
import sys
from pathlib import Path

from espnet_speechgpt.cluster.lifetime import as_parent, end_with_parent
from espnet_speechgpt.cluster.local import usable_cores
from espnet_speechgpt.cluster.stopping import STOP_FILE
from espnet_speechgpt.cluster.ticket import Ticket

CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGSEGV)


def main(path: str, meeting_point: str = "") -> int:
    # The queue's warnings are for a trainer's loop, and would kill any process before or above it.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    ticket = Ticket.read(Path(path))
    os.environ[STOP_FILE] = str(ticket.stop_file)
    if ticket.slot.nodes * ticket.slot.ranks == 1:
        os.execv(sys.executable, [sys.executable, "-m", ticket.module, *ticket.arguments])
    return _torchrun(ticket, meeting_point)


def _torchrun(ticket: Ticket, meeting_point: str) -> int:
    end_with_parent()
    slot = ticket.slot
    threads = int(os.environ.get("OMP_NUM_THREADS") or usable_cores())
    os.environ |= as_parent() | {
        "OMP_NUM_THREADS": str(max(1, threads // slot.ranks)),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "120",  # seconds in which to save after Ctrl-C
    }
    options = [f"--nnodes={slot.nodes}", f"--nproc-per-node={slot.ranks}", "--rdzv-backend=c10d"]
    if meeting_point:
        options += [f"--rdzv-endpoint={meeting_point}", "--rdzv-conf=is_host=0"]
    else:  # a laptop's own name often doesn't resolve
        options += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # Not SIGTERM: on that the ranks save, for as long as the queue lets them.
    options.append("--signals-to-handle=SIGINT,SIGHUP,SIGQUIT")

    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.disable(logging.ERROR)  # the ranks say what went wrong, and torchrun only that it did
    try:
        run.run(run.parse_args([*options, "--module", ticket.module, *ticket.arguments]))
    except ChildFailedError as error:
        statuses = {rank.exitcode for rank in error.failures.values()}
        for crash in CRASHES:
            if -crash in statuses:
                print(f"torchrun error: a rank crashed ({crash.name})", file=sys.stderr)
        return 128 + signal.SIGKILL if -signal.SIGKILL in statuses else 1
    except SignalException:
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
