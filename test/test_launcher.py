"""Kaldi's contract, and submitting through the local launcher and through a site's own."""

import math
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
import toy_stage
from dummies import ROOT
from private_slurm import until
from toy_job import events

from espnet_speechgpt.cluster import local
from espnet_speechgpt.cluster.allocation import parse_duration
from espnet_speechgpt.cluster.contract import Request, ranges
from espnet_speechgpt.cluster.logs import cause_of_failure
from espnet_speechgpt.cluster.queue_config import queue_command
from espnet_speechgpt.cluster.shards import read_shards
from espnet_speechgpt.cluster.supervisor import supervise
from espnet_speechgpt.cluster.ticket import LOCAL, Slot, Ticket

# As Kaldi's launchers do: one range, words joined unquoted, a bare environment, and jobs that
# outlive the launcher.
SITE_LAUNCHER = """#!/bin/bash
while [[ $1 == --* ]]; do shift 2; done
name=NONE first=1 last=1
[[ $1 == *=*:* ]] && IFS='=:' read -r name first last <<<"$1" && shift
for n in $(seq "$first" "$last"); do
    line="${*:2} >$1 2>&1"
    mkdir -p "$(dirname "$1")"
    setsid env -i PATH="$PATH" PYTHONPATH="$PYTHONPATH" bash -c "${line//$name/$n}" &
    pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || status=1; done
exit "${status:-0}"
"""


def test_one_failed_job_fails_the_array_and_names_its_log(tmp_path, capsys):
    command = ["echo", "$HOME; job N", "&&", "test", "N", "!=", "2"]
    assert local.main(["--gpu", "0", "N=1:3", "--time=1:00", f"{tmp_path}/N.log", *command]) == 1
    assert capsys.readouterr().err == f"a job failed: see {tmp_path}/2.log\n"
    assert (tmp_path / "3.log").read_text().splitlines()[1] == "$HOME; job 3"
    assert local.main([f"{tmp_path}/one.log", "true"]) == 0


def test_no_more_jobs_run_at_once_than_allowed(tmp_path):
    alone = ["mkdir", f"{tmp_path}/busy", "&&", "sleep", "0.2", "&&", "rmdir", f"{tmp_path}/busy"]
    for most, status in ((1, 0), (3, 1)):
        assert local.main([f"--max-jobs-run={most}", "N=1:3", f"{tmp_path}/N", *alone]) == status


def test_any_set_of_indices_survives_the_command_line():
    rng = random.Random(0)
    for _ in range(200):
        indices = sorted(rng.sample(range(1, 15), rng.randint(1, 14)))
        request = Request.parse(["-p", "q", f"J={ranges(indices, ':')}", "J.log", "echo", "--J=1"])
        assert (request.indices, request.queue_words) == (indices, ["-p", "q"])
        assert request.command(12) == "echo --12=1"


@pytest.mark.parametrize(
    "words, cause",
    [
        ("J=3:2 J.log true", "not be empty"),
        ("J=0:2 J.log true", "start at 1"),
        ("J=1:2 one.log true", "would share the log"),
        ("J=1:2 J.log", "a launcher takes"),
        ("--gpu 1", "a launcher takes"),
    ],
)
def test_a_wrong_command_line_is_named(words, cause):
    with pytest.raises(ValueError, match=cause):
        Request.parse(words.split())


def test_the_shipped_queue_config_however_it_is_saved(tmp_path):
    text = (ROOT / "egs2/TEMPLATE/speechgpt1/conf/slurm.conf").read_text()
    options = {"gpu": "4", "mem": "0", "num_nodes": "2"}
    for saved in (text, "\ufeff" + text.replace("\n", " \r\n"), text.replace(" ", "\t")):
        (path := tmp_path / "slurm.conf").write_bytes(saved.encode())
        assert queue_command(path, options)[3:] == ["--gres=gpu:4", "--nodes=2"]
        assert queue_command(path, {}) == ["sbatch", "--export=ALL", "--ntasks-per-node=1"]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("option gpu=* -G $0", "no `command` line"),
        ("command sbatch\noptoin gpu=1", "conf:2: expected `command`"),
        ("command sbatch -J 'x", "conf:1: No closing quotation"),
        ("command sbatch\noption gpu=0", r"no line `option gpu=\*` or `option gpu=1`"),
    ],
)
def test_a_wrong_queue_config_is_named(tmp_path, text, cause):
    (tmp_path / "conf").write_text(text)
    with pytest.raises(ValueError, match=cause):
        queue_command(tmp_path / "conf", {"gpu": "1"})


@pytest.mark.parametrize(
    "line, cause",
    [
        ("torchrun error: a rank crashed (SIGABRT)", "a rank crashed"),
        ("srun: error: n10: task 1: Killed", "lack of memory"),
        ("slurmstepd: error: *** JOB 14 ON n1 CANCELLED AT 07:47 DUE TO TIME LIMIT ***", "LIMIT"),
    ],
)
def test_slurms_ending_of_the_other_nodes_hides_no_cause(tmp_path, line, cause):
    aftermath = "slurmstepd-n1: error: *** STEP 14.0 ON n1 CANCELLED AT 2027-01-02T07:47:12 ***"
    (tmp_path / "log").write_text(f"{line}\n{aftermath}\nsrun: error: n1: task 0: Terminated\n")
    assert cause in cause_of_failure(tmp_path / "log", "")


def test_slurms_durations():
    texts = ["0:59", "23:59:01", "2-00:00:10", "UNLIMITED", "INVALID", ""]
    assert list(map(parse_duration, texts)) == [59, 86341, 172810, *[math.inf] * 3]


@pytest.fixture(params=["local", "site"])
def stage(request, tmp_path):
    """Starts a stage of toy jobs in `stage.folder`."""

    def start(jobs=0):
        return subprocess.Popen(
            toy_stage.command(launcher, start.folder, jobs),
            env=os.environ | toy_stage.ENVIRONMENT,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    launcher, start.folder = f"{LOCAL} --max-jobs-run 4", tmp_path / "it's $JOB 100%"
    if request.param == "site":
        launcher, start.folder = str(tmp_path / "queue.pl"), tmp_path / "exp"
        Path(launcher).write_text(SITE_LAUNCHER)
        Path(launcher).chmod(0o755)
    start.folder.mkdir()
    return start


def alive(folder, job):
    stat = Path("/proc", (folder / f"pid{job}").read_text(), "stat")
    try:
        return stat.read_text().split()[2] != "Z"
    except OSError:
        return False


def test_failed_shards_are_named_and_only_they_are_redone(stage):
    folder = stage.folder
    for name in ("fail2", "die4"):
        (folder / name).touch()
    message = stage(4).communicate()[1].splitlines()[-1]
    log = folder / "log/toy_job.2.log"
    assert message == f"error: toy_job failed in job 2,4 of 4: shard 2 is bad (see {log})"
    for name in ("fail2", "die4", "events"):
        (folder / name).unlink()
    assert stage(4).wait() == 0
    assert sorted(events(folder)) == ["start 2", "start 4"]
    assert list(read_shards(folder, 4)) == [f"{toy_stage.TEXT} {n}\n".encode() for n in range(1, 5)]


@pytest.mark.parametrize("stage", ["local"], indirect=True)
def test_a_killed_job_points_at_memory(stage):
    (stage.folder / "die1").touch()
    assert "perhaps for lack of memory: ask for more with --mem" in stage(1).communicate()[1]


@pytest.mark.parametrize("stage", ["site"], indirect=True)
def test_a_sites_launcher_is_not_given_a_path_that_it_would_run(stage):
    stage.folder = stage.folder / "a;touch oops"
    assert "use folders without spaces" in stage(1).communicate()[1]
    assert not events(stage.folder)


def test_ctrl_c_ends_the_jobs(stage):
    (stage.folder / "hang").touch()
    run = stage(2)
    until(lambda: len([p for p in stage.folder.glob("pid*") if p.read_text()]) == 2)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait() == 130
    until(lambda: not alive(stage.folder, 1) and not alive(stage.folder, 2), 20)


def test_a_step_that_never_fits_the_time_limit_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(toy_stage.HERE))
    monkeypatch.setattr("espnet_speechgpt.cluster.allocation.seconds_left", lambda: 0.1)
    (tmp_path / "slow").touch()
    ticket = Ticket.issue(tmp_path, "toy_job", [str(tmp_path)], 0, Slot(ranks=1))
    assert "no step fits the job's time limit" in supervise(ticket)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_training_whose_run_ends_saves_before_the_next_starts(stage, ending):
    run = stage()
    until(lambda: events(stage.folder))
    run.send_signal(ending)
    run.wait()
    assert stage().wait() == 0
    assert events(stage.folder) == ["training", "saved", "finished"]
