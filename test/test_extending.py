"""What a new tokenizer and a new LM stage take: one class or one entry, and nothing else."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
import yaml
from conftest import ANSWERS, Recipe
from dummies import ROOT, WORDS, say
from safetensors.numpy import load_file, save_file

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.text2unit.generator import Generator
from espnet_speechgpt.tokenizer import interface
from espnet_speechgpt.tokenizer.codebook import CENTROIDS, ENCODER


class Pitches(interface.SpeechTokenizer):
    """Nothing like k-means on HuBERT: a frame's unit is the nearest of some fixed pitches."""

    sample_rate, frame_rate = 24000, 12.5

    def __init__(self, folder, device, dtype):
        super().__init__(folder, device, dtype)
        self.hertz = load_file(folder / CENTROIDS)["centroids"][:, 0]

    @classmethod
    def learn(cls, corpora, settings, folder, device):
        (folder / ENCODER).mkdir(exist_ok=True)
        (folder / ENCODER / "config.json").write_text("{}")
        save_file({}, folder / ENCODER / "model.safetensors")
        hertz = 400 + 700 * np.arange(settings.num_units, dtype="f4")
        save_file({"centroids": hertz[:, None]}, folder / CENTROIDS)
        return False

    def frame_units(self, samples):
        frames = samples[: len(samples) // 1920 * 1920].reshape(-1, 1920)
        peaks = np.abs(np.fft.rfft(frames)).argmax(1) * self.frame_rate
        return torch.from_numpy(np.abs(peaks[:, None] - self.hertz).argmin(1))


@pytest.mark.long
def test_a_tokenizer_with_other_rates_and_its_repeats_kept(recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(interface.TOKENIZERS, "pitches", f"{__name__}:Pitches")
    run = Recipe(tmp_path, recipe.parts)
    run.data = recipe.data
    run.run_here(
        *("--units_args", "--tokenizer pitches --deduplicate false --num_units 4"),
        *("--vocoder_args", "--tts_conf generator_conf.head_conf.rates=[5,4,4,4,4]"),
        *("--vocoder_args", "--tts_conf generator_conf.head_conf.kernels=[11,8,8,8,8]"),
        *("--instruct_args", "--lm2 spliced_passes=1 --speaking means=recordings"),
        *run.text2unit(),
    )
    model = SpeechGPT(run.exp / "model")
    clip = say("red black", 0.24), 16000
    assert model.units(clip) == ([0, 0, 0, 3, 3, 3], [1] * 6)
    assert len(model.resynthesize(clip).audio) == 6 * 1280
    for question, answer in ANSWERS.items():
        reply = model.chat(audio=(say(question), 16000))
        assert (reply.transcript, reply.text) == (question, answer)
        assert len(reply.audio) % 1280 == 0
    turns = [turn for turns in run.conversations("lm2-train") for turn in turns]
    spoken = [turn.reply[0].content for turn in turns if turn.task == Task.TTS]
    spoken += Generator(run.one("exp/text2unit-*/model"), "cpu")(WORDS)
    assert all(any(a == b for a, b in pairwise(units)) for units in spoken)


def test_an_unknown_tokenizer_is_named(copy, in_process, capsys):
    with pytest.raises(SystemExit):
        copy.run("--units_args", "--tokenizer mimi")
    assert "unknown tokenizer 'mimi': use kmeans" in capsys.readouterr().err


FOURTH_STAGE = """
import sys
from espnet_speechgpt.instruct.settings import CrossModalMix
from espnet_speechgpt.recipe.lm_stages import LM_STAGES, LmStage

mix = CrossModalMix()
LM_STAGES.append(LmStage("lm4", 11, "LM stage 4", mix, lambda m, mix: m.pairs(mix.pair_passes)))

from conftest import submit_here
from espnet_speechgpt.bin import stage
from espnet_speechgpt.recipe import jobs

jobs.submit = submit_here
stage.main(sys.argv[1:])
"""


def test_an_lm_stage_is_one_entry(copy):
    options = ["--lm4_config", copy.parts / "lm1.yaml", "--stop_stage", 12]
    options += ["--instruct_args", "--lm4 pair_passes=2", "--tokens_args", "--lm4 length=48"]
    command = [sys.executable, "-c", FOURTH_STAGE, *copy.arguments(*options)]
    subprocess.run(command, cwd=ROOT / "test", check=True)
    assert len(copy.conversations("lm4-train")) == 2 * len(copy.conversations("lm1-train"))
    trained = yaml.safe_load(copy.one("exp/lm4-*/config.yaml").read_bytes())
    assert trained["backbone"] == str(copy.one("exp/lm3-*/model"))
    weights = (copy.one(f"exp/{name}/model.safetensors") for name in ("lm4-*/model", "model/lm"))
    assert len({path.read_bytes() for path in weights}) == 1
