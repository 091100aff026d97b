"""A real Slurm with two nodes, in namespaces of its own: it reaches no network, and none it."""

import os
import shutil
import subprocess
import time

NODES = ("n1", "n10")  # one name is the start of the other
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job waits until its credential has expired.
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=2 RealMemory=64000
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001
NodeName=n10 NodeHostname=localhost NodeAddr=127.0.0.1 Port=7010
PartitionName=shared Nodes=ALL Default=YES
PartitionName=cancelling Nodes=ALL PreemptMode=CANCEL
PartitionName=graceful Nodes=ALL GraceTime=300
PartitionName=urgent Nodes=ALL PriorityTier=9 PreemptMode=OFF
"""
START = """\
set -e
hostname localhost
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # getaddrinfo wants an address besides 127.0.0.1
head -c 128 /dev/urandom >munge.key
chmod 600 munge.key
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld -D &
for node in "$@"; do slurmd -D -N "$node" & done
touch started
wait
"""
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]


def why_not():
    """What this machine lacks, if anything."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"no {missing[0]}: install Debian's slurmctld, slurmd, slurm-client and iproute2"
    if os.geteuid() or subprocess.call([*NAMESPACES, "true"], stderr=subprocess.DEVNULL):
        return "starting Slurm in a network namespace needs root"
    return None


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


class Slurm:
    def __init__(self, home):
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        self.environment = {"SLURM_CONF": str(home / "slurm.conf"), "PATH": PATH}
        with (home / "daemons.log").open("w") as log:
            self._daemons = subprocess.Popen(
                [*NAMESPACES, "bash", "-c", START, "start", *NODES],
                cwd=home,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
            )
        try:
            until((home / "started").exists, 30)
            until(lambda: self("sinfo", "-hN", "-p", "shared", "-o%T").split() == ["idle"] * 2, 30)
        except BaseException:
            self.stop()
            raise

    def start(self, *command, cwd=None, env=None, **options):
        """Start a process group on the cluster's login node."""
        inside = [f"--{kind}=/proc/{self._daemons.pid}/ns/{kind}" for kind in ("net", "uts")]
        return subprocess.Popen(
            ["nsenter", *inside, *map(str, command)],
            cwd=cwd,
            env=os.environ | self.environment | (env or {}),
            text=True,
            start_new_session=True,
            **options,
        )

    def __call__(self, *command):
        return self.start(*command, stdout=subprocess.PIPE).communicate()[0]

    def stop(self):
        self._daemons.kill()  # and with it every process of its namespace
        self._daemons.wait()
