"""The librispeech and speechinstruct recipes, on miniature corpora in the real layouts."""

import json
import os
import shlex
import shutil
import subprocess

import corpora
import pytest
from conftest import TEXT2UNIT, VOCODER
from dummies import ROOT, save_encoder, save_llm, say

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import stage
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.settings import Counts
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.settings import read_yaml, write_yaml

RESULTS = shutil.ignore_patterns("data", "dump*", "exp*")


@pytest.fixture
def speechinstruct(tmp_path, in_process, monkeypatch, caplog):
    """Run the recipe with its own configs, but for the sizes. run.sh only gives the options."""
    recipe = shutil.copytree(
        ROOT / "egs2/speechinstruct/speechgpt1", tmp_path / "recipe", ignore=RESULTS
    )
    (recipe / "speechgpt.sh").write_text('#!/bin/bash\nprintf "%s\\0" "$@"\n')
    monkeypatch.chdir(recipe)

    def run(environment, *options):
        write_yaml(tmp_path / "vocoder.yaml", VOCODER)
        write_yaml(tmp_path / "text2unit.yaml", TEXT2UNIT)
        counts = dict.fromkeys(Counts.model_fields, 0) | {"transcribe": 2}  # Whisper isn't needed
        write_yaml(tmp_path / "evaluation.yaml", {"counts": counts})
        encoder = shlex.quote(str(save_encoder(tmp_path / "encoder", stable=True)))
        command = [recipe / "run.sh", *options, "--nj", "1"]
        command += [f"--{name}dir={tmp_path / name}" for name in ("data", "dump", "exp")]
        command += [f"--{name}_config={tmp_path / name}.yaml" for name in ("vocoder", "evaluation")]
        command += ["--units_args", f"--encoder {encoder} --layer 1 --num_units 10"]
        command += ["--tokens_args", f"--backbone {shlex.quote(str(save_llm(tmp_path / 'llm')))}"]
        command += ["--inference_args", "--sampling max_text_tokens=4"]
        for name in ("lm1", "lm2", "lm3"):
            command += [f"--{name}_args", "--max_steps 2 --batch_size 2 --max_valid_size 2"]
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        stage.main(subprocess.check_output(command, text=True).split("\0")[:-1])
        (scores,) = json.loads((tmp_path / "exp/results.json").read_text())["sets"].values()
        assert scores["transcribe"]["utterances"] > 0
        stores = sorted(tmp_path.glob("dump/tokens/*-train-*"))
        return caplog.text, [sorted(TokenStore(store).tokens) for store in stores]

    return run


def test_speechinstruct_from_audio_with_the_papers_settings(tmp_path, speechinstruct):
    layouts = {
        "LIBRILIGHT": corpora.libri_light,
        "GIGASPEECH": corpora.gigaspeech,
        "COMMONVOICE": corpora.common_voice,
        "LIBRISPEECH": corpora.librispeech,
        "MOSS": corpora.moss,
    }
    environment = {name: write(tmp_path / f"the {name}") for name, write in layouts.items()}
    log, tasks = speechinstruct(environment, f"--text2unit_config={tmp_path}/text2unit.yaml")
    chains = ["speech_to_speech", "speech_to_text", "text_to_speech", "text_to_text"]
    assert tasks == [["continuation"], ["asr", "text_to_text", "tts"], chains]
    for expected in ("gigaspeech_train: 4 ", "common_voice_train: 3 ", "librispeech_train: 12 "):
        assert f"{expected}unit-text pairs" in log
    assert "turns: 4 continuation" in log  # Libri-Light's alone
    assert "over the word limit" in log
    assert SpeechGPT(tmp_path / "exp/model").chat("red").audio.size


def test_speechinstruct_from_the_released_files_with_their_settings(
    tmp_path, speechinstruct, imported
):
    files = corpora.speechinstruct(tmp_path / "it's [all], here")
    environment = {
        "SPEECHINSTRUCT": files,
        "STAGE1_UNITS": files / "stage1.txt",
        "LJSPEECH": corpora.ljspeech(tmp_path / "LJSpeech-1.1"),
    }
    options = "--source", "files", "--settings", "released", "--units_from", imported
    _, tasks = speechinstruct(environment, *options)
    assert tasks == [["continuation"], ["asr", "tts"], ["speech_to_speech", "text_to_text"]]
    (config,) = tmp_path.glob("exp/lm3-*/config.yaml")
    assert read_yaml(config)["lm_conf"]["lora"]["targets"] == ["q_proj", "v_proj"]
    model = SpeechGPT(tmp_path / "exp/model")
    assert model.voices == ["LJSpeech-1.1"]
    assert model.chat(audio=(say("red", 0.05), 16000)).audio.size


def test_resynthesis_is_tested_on_known_speakers_and_on_new_ones(tmp_path):
    given = {
        "LIBRISPEECH": corpora.librispeech(tmp_path / "ls"),
        "DIALOGUES": corpora.moss(tmp_path / "moss") / "en_helpfulness.json",
    }
    command = [ROOT / "egs2/librispeech/speechgpt1/local/resynthesis.sh", "--stop_stage", "1"]
    command += [f"--{name}dir={tmp_path / name}" for name in ("data", "dump", "exp")]
    subprocess.run(command, env=os.environ | given, check=True)
    train, known, new = (
        read_table(tmp_path / "data" / name / "utt2spk")
        for name in ("train", "test", "by_speaker_test")
    )
    assert not train.keys() & known.keys()
    assert set(train.values()) > set(known.values()) != set()
    assert set(new.values()) == {"20", "21", "22"}


def test_the_librispeech_recipe_prepares_its_data_and_plans_every_stage(tmp_path):
    given = {
        "LIBRISPEECH": corpora.librispeech(tmp_path / "ls"),
        "DIALOGUES": corpora.moss(tmp_path / "moss") / "en_helpfulness.json",
    }
    command = [ROOT / "egs2/librispeech/speechgpt1/run.sh"]
    command += [f"--{name}dir={tmp_path / name}" for name in ("data", "dump", "exp")]
    subprocess.run([*command, "--stop_stage", "1"], env=os.environ | given, check=True)
    plan = subprocess.run(
        [*command, "--dry_run", "true"], capture_output=True, text=True, check=True
    )
    for name in ("exp/text2unit", "dump/spoken/train", "exp/lm3", "exp/score-test"):
        assert f"would make {tmp_path / name}\n" in plan.stderr
