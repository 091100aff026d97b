"""run.sh among other processes: a second run, a dead one, several ranks and jobs."""

import json
import os
import signal
import subprocess

import pytest
from dummies import ROOT
from private_slurm import until
from trainings import read_all

from espnet_speechgpt.artefacts.atomic import naming_a_full_disk

# Holds stage 1 until `go` is there.
DATA_SH = """
echo start >>events
until [ -e go ]; do sleep 0.05; done
echo end >>events
"""


@pytest.fixture
def run(tmp_path):
    subprocess.run([ROOT / "egs2/TEMPLATE/speechgpt1/setup.sh", tmp_path], check=True)
    (tmp_path / "local/data.sh").write_text(DATA_SH)
    (tmp_path / "events").touch()

    def start(*options, **environment):
        return subprocess.Popen(
            [tmp_path / "run.sh", "--stop_stage", "1", *options],
            env=os.environ | environment,
            stderr=subprocess.PIPE,
            text=True,
        )

    start.events, start.go = lambda: (tmp_path / "events").read_text().split(), tmp_path / "go"
    yield start
    start.go.touch()


@pytest.mark.parametrize("options, shared", [([], "exp"), (["--expdir", "other"], "dump")])
def test_a_second_run_is_refused(run, options, shared):
    first = run()
    until(run.events)
    second = run(*options)
    assert f"another run.sh is using {shared} (process {first.pid} on " in second.communicate()[1]
    assert second.returncode == 1
    assert run("--dry_run", "true").wait() == 0
    run.go.touch()
    assert first.wait() == 0
    assert run.events() == ["start", "end"]


def test_a_killed_run_leaves_no_lock_and_its_script_is_waited_for(run):
    first = run()
    until(run.events)
    first.send_signal(signal.SIGKILL)
    second = run()
    assert any("waiting for another run to prepare data" in line for line in second.stderr)
    run.go.touch()
    assert second.wait() == 0
    assert run.events() == ["start", "end", "start", "end"]


@pytest.mark.parametrize(
    "options, environment, cause",
    [
        (["--num_nodes", "2"], {}, "--num_nodes 2 needs a queue"),
        (["--ngpu", "2", "--cpu_ranks", "2"], {}, "--cpu_ranks is for training without GPUs"),
        ([], {"cmd_backend": "slrum"}, "cmd_backend is slrum"),
    ],
)
def test_what_cannot_work_is_refused_before_any_stage(run, options, environment, cause):
    assert cause in run(*options, **environment).communicate()[1]
    assert not run.events()


def test_cpu_ranks_train_what_one_process_does(recipe, copy):
    trained = copy.one("exp/lm1-*")
    trained.rename(copy.folder / "alone")
    copy.run("--stage=9", "--stop_stage=9", "--cpu_ranks=2", "--lm1_args=--parallelism fsdp")
    assert "2 rank(s) x 1 pass(es) x 2" in (trained / "log/lm_train.log").read_text()
    alone, sharded = read_all(copy.folder / "alone/model"), read_all(trained / "model")
    assert alone.keys() == sharded.keys()
    assert all((alone[name] - sharded[name]).abs().mean() < 1e-5 for name in alone)


def test_the_number_of_jobs_does_not_change_what_is_decoded(copy):
    def decoded(jobs):
        counts = "--counts chat=4 --counts synthesize=3"
        options = ["--stop_stage=13", "--test_sets=train", "--evaluation_args", counts]
        copy.run_here(*options, "--nj", jobs)
        folder = copy.one("exp/decode-train-*").rename(copy.folder / str(jobs))
        files = [*folder.glob("*.jsonl"), *folder.glob("*/*.wav")]
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    one = decoded(1)
    assert decoded(3) == one
    assert len({json.loads(line)["id"] for line in one["transcribe.jsonl"].splitlines()}) == 80
    assert {"chat/3.wav", "synthesize/2.wav"} <= set(one)


def test_a_pack_holds_nothing_of_the_jobs_that_made_it(recipe):
    names = {path.name for path in (recipe.exp / "model/codebook").iterdir()}
    assert names == {"codebook.json", "centroids.safetensors", "encoder", "origins.json"}


def test_any_failure_on_a_full_disk_says_so(tmp_path, monkeypatch):
    with pytest.raises(RuntimeError), naming_a_full_disk(tmp_path):
        raise RuntimeError("unexpected pos")
    monkeypatch.setattr("espnet_speechgpt.artefacts.atomic.FULL", 1 << 62)
    with pytest.raises(OSError, match="no space left"), naming_a_full_disk(tmp_path):
        raise RuntimeError("unexpected pos")
