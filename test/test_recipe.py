"""Reruns: what is reused, what is made again, and that nothing is lost."""

import json
import logging
import os
import re
import shutil
import subprocess

import corpora
import numpy as np
import pytest
import torch
from dummies import ROOT, say, write_dialogues
from safetensors.torch import load_file

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.artefacts.fingerprint import file_fingerprint
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.settings import read_yaml

LM = {"lm1", "lm2", "lm3"}


@pytest.fixture
def retrained(copy, caplog):
    """The models that a run with these options would train."""

    def run(*options):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            copy.run("--dry_run", "true", *options)
        return set(
            re.findall(r"would make .*/exp/(codebook|vocoder|lm\d)(?: |$)", caplog.text, re.M)
        )

    return run


def weights(recipe):
    paths = recipe.exp.glob("*-*/**/*.safetensors")
    return {path: (path.stat().st_mtime_ns, file_fingerprint(path)) for path in paths}


def test_results_come_from_the_packed_model(recipe):
    results = json.loads((recipe.exp / "results.json").read_text())
    assert results["model"] == f"{(recipe.exp / 'model').resolve().parent.name}/model"
    scores = {"utterances": 16, "wer": 0, "cer": 0, "cut_short": 0}
    scores["intervals"] = {"wer": [0, 0], "cer": [0, 0]}
    assert results["sets"]["test"]["transcribe"] == scores
    assert "| transcription | 16 | 0.0 [0.0, 0.0] |" in (recipe.exp / "RESULTS.md").read_text()


def test_each_lm_stage_starts_from_the_last(recipe):
    for start, stage in (("backbone", "lm1"), ("lm1", "lm2"), ("lm2", "lm3")):
        config = read_yaml(recipe.one(f"exp/{stage}-*/config.yaml"))
        assert config["backbone"].endswith(
            str(recipe.one(f"exp/{start}-*/model").relative_to(recipe.folder))
        )


def test_a_rerun_makes_nothing(copy, caplog):
    before = weights(copy)
    with caplog.at_level(logging.INFO):
        copy.run("--nj", "5", "--lm2_args", "--log_interval=7 --optim_conf lr=5e-3")
    assert "up to date" in caplog.text
    assert not re.search(r"\bmade ", caplog.text)
    assert weights(copy) == before


@pytest.mark.parametrize(
    "options, expected",
    [
        (["--units_args", "--num_units 9"], {"codebook", "vocoder", *LM}),
        (["--units_args", "--layer 2"], {"codebook", "vocoder", *LM}),
        (["--vocoder_args", "--max_steps 4"], {"vocoder"}),
        (["--instruct_args", "--asr_probability 0.6"], {"lm2", "lm3"}),
        (["--instruct_args", "--lm3 replay=0"], {"lm3"}),
        (["--tokens_args", "--template paper"], LM),
        (["--lm1_config", ""], {"lm2", "lm3"}),
        (["--lm3_args", "--lm_conf lora.rank=2"], {"lm3"}),
        (["--inference_args", "--voice bob"], set()),
    ],
)
def test_a_setting_retrains_only_what_depends_on_it(retrained, options, expected):
    assert retrained(*options) == expected


def test_a_changed_transcript_is_never_met_by_stale_tokens(copy, retrained, capsys):
    text = copy.data / "train/text"
    text.write_bytes(b"\r\n".join(reversed(text.read_bytes().splitlines())))
    assert retrained() == set()
    text.write_text(text.read_text().replace("red", "blue", 1))
    assert retrained() == {"lm2", "lm3"}
    with pytest.raises(SystemExit):
        copy.run("--stage", "10")
    assert "run stage 8 first" in capsys.readouterr().err


def test_audio_that_moved_retrains_nothing_but_other_audio_does(copy, retrained):
    table = copy.data / "train/wav.scp"
    table.write_text(re.sub("/.*/data/", f"{copy.data}/", table.read_text()))
    copy.run("--stop_stage", "2")
    assert retrained() == set()
    shutil.copy(copy.data / "train/1.wav", copy.data / "train/0.wav")
    copy.run("--stop_stage", "2")
    assert retrained() == {"codebook", "vocoder", *LM}


def test_a_changed_setting_loses_no_model(copy, in_process):
    before, first = weights(copy), (copy.exp / "model").resolve()
    copy.run("--lm3_args", "--max_steps 1", "--stop_stage", "12")
    assert (copy.exp / "model").resolve() != first
    assert first.parent.name in (copy.exp / "RESULTS.md").read_text()  # it names its model
    assert before.items() < weights(copy).items()
    assert SpeechGPT(first).chat("red", reply="text").text == "green blue"
    copy.run()
    assert (copy.exp / "model").resolve() == first
    assert (copy.exp / "RESULTS.md").exists()


@pytest.mark.parametrize("failing", ["recipe.stages.score.score_set", "evaluation.page.render"])
def test_a_run_that_fails_in_stage_14_leaves_the_last_report(
    copy, in_process, monkeypatch, failing
):
    def report():
        return [(copy.exp / n).read_bytes() for n in ("RESULTS.md", "results.json", "report.html")]

    before = report()
    monkeypatch.setattr(f"espnet_speechgpt.{failing}", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        copy.run("--lm3_args", "--max_steps 1")
    assert report() == before


def test_the_ctc_loss_needs_no_other_setting(copy, in_process):
    def trained(*options):
        steps = (
            "--lm2_args",
            "--max_steps 2 --model_conf ctc_weight=1",
            "--lm3_args",
            "--max_steps 2",
        )
        copy.run(*steps, *options, "--stop_stage", 12)
        return SpeechGPT(copy.exp / "model")

    manifest = trained().engine.manifest
    for name in ("lm2-train", "lm3-train"):
        assert any(turn.task == "continuation" for (turn, *_) in copy.conversations(name))
    assert read_yaml(copy.newest("exp/lm3-*/config.yaml"))["model_conf"]["ctc_weight"] == 1
    assert (manifest.sampling.ctc_weight, "continuation" in manifest.tasks) == (0.3, True)
    assert (
        trained("--inference_args", "--sampling ctc_weight=0").engine.manifest.sampling.ctc_weight
        == 0
    )
    ruined = trained("--instruct_args", "--lm2 unlabelled_passes=0")
    with pytest.raises(ValueError, match="not trained for continuation"):
        ruined.continue_speech((say("red"), 16000))


def test_lora_trains_the_new_rows_before_stage_3_and_not_in_it(recipe, copy, in_process):
    def changed_rows(recipe, *stages):
        paths = (recipe.newest(f"exp/{stage}-*/model/model.safetensors") for stage in stages)
        before, after = (load_file(path)["model.embed_tokens.weight"] for path in paths)
        return (before != after).any(1).nonzero()[:, 0].tolist()

    copy.run("--lm1_args", "--lm_conf lora.rank=2", "--stop_stage", 9)
    vocabulary = Template.load(copy.one("exp/backbone-*/model")).vocabulary
    assert changed_rows(copy, "backbone", "lm1") == [
        *range(vocabulary.unit_ids[0], vocabulary.size)
    ]
    assert changed_rows(recipe, "lm2", "lm3") == []


def test_speakers_who_are_only_listened_to_are_no_voices(copy, in_process):
    def voices(*options):
        steps = "--lm2_args", "--max_steps 1", "--lm3_config", "", "--stop_stage", 12
        copy.run("--instruct_args", "--reply_speakers [ann]", *steps, *options)
        return SpeechGPT(copy.exp / "model").voices

    assert voices() == ["ann"]
    assert voices("--inference_args", "--voices [bob,ann]") == ["bob", "ann"]


def test_varied_copies_are_only_listened_to_and_spliced_pairs_are_new(recipe, copy, in_process):
    def pairs(*options):
        mix = "--asr_probability 0 --lm2 pair_passes=1 " + " ".join(options)
        copy.run("--instruct_args", mix, "--stop_stage", "7")
        turns = [turn for conversation in copy.conversations("lm2-train") for turn in conversation]
        return [[turn for turn in turns if turn.task == task] for task in ("asr", "tts")]

    (heard, spoken), plain = pairs("--varied_copies 2"), pairs()[1]
    assert [turn.reply for turn in spoken] == [turn.reply for turn in plain]
    assert len(heard) == 2 * len(plain)
    assert len({str(turn.prompt[1].content) for turn in heard}) > len(plain)
    assert pairs("--varied_copies train=2") == [heard, spoken]
    questions = {str(turn.prompt) for turns in copy.conversations("lm3-train") for turn in turns}
    assert questions - {
        str(turn.prompt) for turns in recipe.conversations("lm3-train") for turn in turns
    }
    with pytest.raises(SystemExit):
        pairs("--varied_copies trian=2")
    more = pairs("--lm2 spliced_passes=3")[1]
    assert {turn.prompt[1].content for turn in more} > {turn.prompt[1].content for turn in plain}


def test_later_lm_stages_can_replay_the_first_ones_speech(copy, in_process):
    def unlabelled(name):
        turns = (turn for conversation in copy.conversations(name) for turn in conversation)
        return sorted(turn.reply[0].content for turn in turns if turn.task == "continuation")

    assert unlabelled("lm2-train") == unlabelled("lm3-train") == []
    copy.run("--instruct_args", "--lm2 unlabelled_passes=2", "--stop_stage", "7")
    assert unlabelled("lm2-train") == sorted(2 * unlabelled("lm1-train"))
    assert unlabelled("lm2-valid") == unlabelled("lm1-valid") != []
    assert unlabelled("lm3-train")


def test_embeddings_can_start_from_the_recipes_centroids(copy, in_process):
    options = ["--vocoder_args", "--unit_embeddings centroids --optim_conf lr=0"]
    copy.run(*options, "--tokens_args", "--unit_embeddings centroids", "--stop_stage", "8")
    centroids = load_file(copy.one("exp/codebook-*/centroids.safetensors"))["centroids"]
    first = Template.load(backbone := copy.newest("exp/backbone-*/model")).vocabulary.unit_ids.start
    tables = [
        load_file(copy.newest("exp/vocoder-*/model/generator.safetensors"))["units.weight"],
        load_file(backbone / "model.safetensors")["model.embed_tokens.weight"][first:],
    ]
    apart = torch.pdist(torch.nn.functional.normalize(centroids - centroids.mean(0)))
    for table in tables:
        assert np.corrcoef(apart, torch.pdist(table[: len(centroids)].float()))[0, 1] > 0.9


def test_text_data_is_mixed_into_stage_2(copy):
    extra = write_dialogues(copy.folder / "extra.jsonl", [["Why?", "Because.", "Sure?", "Yes."]])
    copy.run("--instruct_args", f"--lm2 text_data=[{extra}]", "--stop_stage", "7")
    made = [path.read_text() for path in copy.dump.glob("instruct/lm2-train-*/*.jsonl")]
    assert sorted("Because." in text and "Sure?" in text for text in made) == [False, True]


def test_unreadable_test_audio_counts_as_deletions(copy, in_process):
    table = copy.data / "test/wav.scp"
    table.write_text(table.read_text().replace("/15.wav", "/gone.wav"))
    copy.run()
    scores = json.loads((copy.exp / "results.json").read_text())["sets"]["test"]["transcribe"]
    assert (scores["utterances"], scores["wer"]) == (16, pytest.approx(100 * 2 / 28))


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--stgae", "3"], "unrecognized arguments: --stgae"),
        (["--units_args", "--num_unit 9"], "num_unit: no such setting"),
        (["--lm2_config", "gone.yaml"], "gone.yaml: No such file"),
        (["--test_sets", "gone"], "wav.scp: No such file"),
        (["--tokens_args", "--lm2 length=8", "--stop_stage", "8"], "raise lm2.length"),
        (["--lm3_args", "--max_steps 0"], "max_steps: Input should be greater than 0"),
    ],
)
def test_mistakes_are_named(copy, capsys, options, cause):
    with pytest.raises(SystemExit) as stop:
        copy.run(*options)
    assert stop.value.code != 0
    assert cause in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("size", [[], ["--cpu"]])
def test_setup_starts_a_recipe_that_runs_from_any_folder(tmp_path, size):
    folder = tmp_path / "my recipe"
    subprocess.run([ROOT / "egs2/TEMPLATE/speechgpt1/setup.sh", *size, folder], check=True)
    given = {
        "CORPUS": corpora.ljspeech(tmp_path / "my corpus"),
        "DIALOGUES": corpora.moss(tmp_path / "moss") / "en_helpfulness.json",
    }
    command = [folder / "run.sh", "--stop_stage", "2", "--nj", "1"]
    subprocess.run(command, cwd="/", env=os.environ | given, check=True)
    assert len(list(folder.glob("dump/audio/*/wav.scp"))) == 3
    assert (folder / "data/dialogues/train.jsonl").exists()
    assert ("frozen: true" in (folder / "conf/tokens.yaml").read_text()) == bool(size)
