"""What a researcher expects of a run: early checks, names, comparisons and scored answers."""

import json
import logging
import os
import re
import shutil
import subprocess
import time
from functools import partial

import pytest
import torch
from conftest import ANSWERS, last_error
from dummies import noise, save_store, say
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_folders import wav
from trainings import Training, stopping

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import speechgpt
from espnet_speechgpt.cluster import progress
from espnet_speechgpt.instruct.dialogues import Dialogue, as_record
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.tasks.lm import UnitLMTask


@pytest.mark.parametrize(
    "options, cause",
    [
        (
            ["--lm2_args", "--max_stpes 12"],
            "lm2: max_stpes: no such setting: did you mean max_steps",
        ),
        (["--lm2_args", "--optim_conf rl=1"], "lm2: optim_conf: rl: no such"),
        (["--lm3_args", "--lm_conf lora.rnak=1"], "lm3: lm_conf.lora: rnak: no such"),
        (["--vocoder_args", "--tts_conf generator_conf.head_conf.chanels=1"], "mean channels"),
        (["--lm1_args", "--decay soon"], "lm1: decay: Input should be"),
        (["--language_args", "--code deu"], "write de"),
        (["--backbone", "exp/gone.zip"], "no such model folder"),
        (["--instruct_args", "--speaking piper_voices=[john]"], "not a Piper voice's name"),
        (["--inference_args", "--voice anne"], "is 'anne'. There are: ann, bob"),
        (["--lang", "de"], "--language_args '--code de'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(copy, capsys, options, cause):
    before = set(copy.folder.glob("*/*-*"))
    assert cause in last_error(capsys, copy.run, "--dry_run", "true", *options)
    assert set(copy.folder.glob("*/*-*")) == before


def test_a_dry_run_names_what_differs_and_a_part_for_another_language(copy, caplog, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with caplog.at_level(logging.INFO):
        copy.run("--dry_run", "true", "--lm2_args", "--max_steps 7")
        assert "max_steps is 7, not 500" in caplog.text
        copy.run(
            "--dry_run=true", "--language_args=--code de", "--backbone=HuggingFaceTB/SmolLM2-135M"
        )
    assert "SmolLM2-135M knows little but English" in caplog.text


def test_a_silent_stage_says_that_it_is_working(caplog, monkeypatch):
    monkeypatch.setattr(progress, "SILENT_SECONDS", 0.05)
    with caplog.at_level(logging.INFO, "espnet_speechgpt"), progress.heartbeat("tokens"):
        time.sleep(0.5)
    assert "still making tokens" in caplog.text


def test_tagged_runs_score_their_assistants_and_are_compared(copy, in_process, capsys):
    (copy.data / "dialogues/test.jsonl").write_bytes(
        (copy.data / "dialogues/train.jsonl").read_bytes()
    )
    copy.run("--tag", "whole")
    copy.run("--tag", "cut", "--inference_args", "--sampling max_text_tokens=1")
    assert (copy.exp / "whole/model").resolve() != (copy.exp / "cut/model").resolve()
    results = json.loads((copy.exp / "whole/results.json").read_text())
    assert results["sets"]["assistant"]["answer_typed"]["accuracy"] == 100
    assert results["sets"]["assistant"]["answer_own_speech"]["utterances"] == len(ANSWERS)
    assert "count of `synthesize`" in results["unmeasured"]["Speaking"]
    speechgpt.main(["compare", str(copy.exp / "whole"), str(copy.exp / "cut"), "--json"])
    shown = json.loads(capsys.readouterr().out)
    assert shown["settings"]["inference.sampling.max_text_tokens"] == [256, 1]
    wer = next(each for each in shown["scores"] if each["score"] == "wer")
    value, low, high = wer["paired"]
    assert 0 < low < value < high and value == pytest.approx(wer["second"] - wer["first"])
    speechgpt.main(["compare", str(copy.exp / "whole"), str(copy.exp / "whole")])
    assert "+0.0 [+0.0, +0.0] |" in capsys.readouterr().out


def test_a_dialogues_system_message_is_learned(copy, in_process):
    cases = [(None, "green blue"), ("blue", "black red"), ("black", "red green")]
    records = (as_record(Dialogue([("red", answer)], system)) for system, answer in cases)
    (copy.data / "dialogues/train.jsonl").write_text("\n".join(map(json.dumps, records)))
    passes = "--lm2.dialogue_passes text_to_text=60"
    copy.run(
        "--instruct_args", passes, "--lm2_args=--max_steps 250", "--lm3_config=", "--stop_stage=12"
    )
    model = SpeechGPT(copy.exp / "model", "cpu", "float32")
    answers = [model.chat("red", reply="text", system=s, temperature=0).text for s, _ in cases]
    assert answers == [answer for _, answer in cases]


def test_the_best_checkpoint_is_kept_and_a_finished_training_goes_on(backbone, template, tmp_path):
    train, valid = (
        save_store(tmp_path / n, template, length=k) for n, k in (("a", 128), ("b", 99))
    )
    config = {"backbone": str(backbone), "train_tokens": str(train), "valid_tokens": str(valid)}
    config |= {
        "final_lr_ratio": 1,
        "warmup_steps": 0,
        "valid_interval": 2,
        "optim_conf": {"lr": 0.5},
    }
    run = Training(UnitLMTask, tmp_path, config)
    with stopping(3):
        run("patient", max_steps=60, patience=2)
    kept = run("patient", max_steps=60, patience=2)
    step = json.loads((tmp_path / "patient/best.json").read_text())["step"]
    saved = {int(path.name[5:]) for path in (tmp_path / "patient/checkpoints").iterdir()}
    assert saved == {step, step + 4} and step + 4 < 60
    same = partial(torch.testing.assert_close, atol=0, rtol=0)
    same(kept, run("short", max_steps=step))
    further = run("further", max_steps=step + 2, continue_from=str(tmp_path / "short"))
    same(further, run("straight", max_steps=step + 2))


def test_validation_gives_error_rates_and_audio(recipe, frozen_recipe):
    def events(name, of=frozen_recipe):
        return EventAccumulator(str(of.one(f"exp/{name}-*/tensorboard"))).Reload()

    assert events("lm1").Scalars("valid/wer")[-1].value < 50
    assert events("lm2", recipe).Scalars("valid/wer")[-1].value < 50
    assert "valid/wer" not in events("lm1", recipe).Tags()["scalars"]  # it has no transcripts
    assert events("vocoder").Audio("valid/resynthesis_1")[-1].length_frames > 1600


def test_many_recordings_become_a_kaldi_text(recipe, model, tmp_path, capsys):
    transcribe = ["transcribe", "--model", str(recipe.exp / "model")]
    expected = sorted((recipe.data / "test/text").read_text().splitlines())
    for source in ("test", "test/wav.scp"):
        speechgpt.main([*transcribe, str(recipe.data / source)])
        assert capsys.readouterr().out.splitlines() == expected
    (tmp_path / "a b.wav").write_bytes(wav(say("red")))
    (tmp_path / "bad.wav").write_bytes(b"?")
    with pytest.raises(SystemExit, match="1"):
        speechgpt.main([*transcribe, str(tmp_path), "-o", str(tmp_path / "text")])
    assert (tmp_path / "text").read_text() == "a%20b red\n"
    cells = [
        {"array": say("red"), "sampling_rate": 16000},
        {"bytes": wav(say("blue"))},
        (noise(9000), 16000),
    ]
    assert [reply.text for reply in model.transcribe(cells)] == ["red", "blue", ""]


def test_synthesis_takes_a_file_and_a_list(recipe, model, tmp_path, capsys):
    (tmp_path / "my text.txt").write_text("\ufeffred\r\nblue\r\n")
    command = [
        "synthesize",
        "--model",
        str(recipe.exp / "model"),
        "--json",
        "-o",
        str(tmp_path / "a.wav"),
    ]
    speechgpt.main([*command, str(tmp_path / "my text.txt")])
    assert json.loads(capsys.readouterr().out)["text"] == "red\nblue"
    assert "gone.txt: No such file" in last_error(capsys, speechgpt.main, [*command, "gone.txt"])
    both, alone = model.synthesize(["red", "blue"], seed=1), model.synthesize("blue", seed=1)
    assert both[1].audio == pytest.approx(alone.audio, abs=1e-5)


def test_a_new_recipe_needs_no_checkout(tmp_path):
    speechgpt.main(["new", "--cpu", str(tmp_path / "my recipe")])
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    bare = os.environ | {"PATH": "/usr/bin:/bin"}
    shown = subprocess.check_output([tmp_path / "my recipe/run.sh", "--help"], env=bare, text=True)
    assert "--tag" in shown


def test_wordings_follow_the_language():
    firsts = {
        Wordings.load(None, code).asr[0]
        for code in ("de-AT", "es", "fr", "hi", "it", "nl", "pt", "en")
    }
    assert len(firsts) == 8 and Wordings.load(None, "zu") == Wordings.load()


def test_a_dry_run_gives_each_stages_data_and_cost(copy, caplog):
    def forecast(*options):
        caplog.clear()
        with caplog.at_level("INFO"):
            copy.run("--dry_run", "true", *options)
        return caplog.text

    longer = "--vocoder_args", "--max_steps 100 --batch_size 4"
    assert "100 steps of 4: 5.0 passes over 80 utterances" in forecast(*longer)
    assert "2.5 passes over 160 utterances" in forecast(*longer, "--vocoder_set", "train:2")
    assert re.search(r" 80 utterances, 0\.0\d+ hours", forecast("--units_args", "--num_units 7"))
    assert re.search(
        r"9 steps of 4: \S+ passes over \d+ rows", forecast("--lm2_args", "--max_steps 9")
    )
    days = [
        float(re.search(r"about (\S+) days", forecast("--lm2_args", f"--max_steps {steps}"))[1])
        for steps in (30_000_000, 60_000_000)
    ]
    assert days[1] / days[0] == pytest.approx(2, rel=0.1)
    formatted = sum(path.stat().st_size for path in copy.one("dump/audio/train-*").glob("*.ark"))
    shutil.rmtree(copy.data.with_name("dump"))
    said = forecast(*longer)
    assert "5.0 passes over 80 utterances" in said and "no estimate" not in said
    megabytes = re.search(r"audio/train.*\n.*\n.* (\S+) MB of disk", said)[1]
    assert 0.5 < 1e6 * float(megabytes) / formatted < 2
    shutil.rmtree(copy.data)
    pending = "--evaluation_args", "--questions facts=$datadir/facts.tsv"
    assert "no estimate: stage 1 has not written its items" in forecast(*pending)
