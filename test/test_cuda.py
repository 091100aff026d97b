"""Every stage and every kind of inference on a GPU, held to the CPU. Skipped without one."""

import random
import re
import shutil

import numpy as np
import pytest
import torch
from conftest import ANSWERS, FOLLOW_UPS, OPENINGS, PHRASES, Recipe
from dummies import noise, random_turn, save_encoder, save_store, say, spell, write_dialogues
from test_fast_paths import (  # noqa: F401
    check_joining_and_forking,
    check_packed_attention,
    disturb,
    error,
    folder,
)
from trainings import Training, stopping

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.devices import autocast
from espnet_speechgpt.engine.runner import load_runner
from espnet_speechgpt.model.objective import SpeechGPTModel
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.prompt.conversation import SPANS
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.tokenizer.encoder import load_encoder, save_truncated
from espnet_speechgpt.training.datasets import TokenRows
from espnet_speechgpt.zoo.folder import LmConfig

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def heard(text):
    return say(text), 16000


def test_every_stage_runs_on_the_gpu_and_the_model_answers(recipe, tmp_path):
    shutil.copytree(recipe.data, tmp_path / "data")
    run = Recipe(tmp_path, recipe.parts)
    bfloat16 = [f"--lm{stage}_args=--precision bfloat16" for stage in (1, 2, 3)]
    run.run_here("--ngpu", 1, *bfloat16, *run.text2unit())
    for device in ("cuda", "cpu"):
        model = SpeechGPT(run.exp / "model", device)
        for question, answer in ANSWERS.items():
            reply = model.chat(audio=heard(question))
            assert (reply.transcript, reply.text) == (question, answer)
            assert reply.audio.any()


def test_float32_gives_the_cpus_results(recipe, model):
    gpu = SpeechGPT(recipe.exp / "model", "cuda", "float32")
    for phrase in PHRASES:
        assert gpu.units(heard(phrase)) == model.units(heard(phrase))
        assert gpu.transcribe(heard(phrase), beam=3).text == phrase
    for call in (
        lambda model: model.chat(audio=heard("red"), seed=1),
        lambda model: model.synthesize("red blue\nblack\ngreen red", seed=1),
        lambda model: model.continue_speech(heard("red"), seed=1),
    ):
        actual, expected = call(gpu), call(model)
        assert actual.text == expected.text
        assert actual.audio == pytest.approx(expected.audio, abs=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_streamed_conversation_keeps_its_history(talker, precision):
    model = SpeechGPT(talker.exp / "model", "cuda", precision)
    for question, answer in OPENINGS.items():
        conversation = model.conversation(temperature=0)
        assert conversation.chat(audio=heard(question)).text == answer
        *events, last = conversation.stream("black")
        assert last.reply.text == FOLLOW_UPS[question]
        chunks = [event.audio for event in events if event.audio is not None]
        assert np.array_equal(np.concatenate(chunks), last.reply.audio)


@pytest.mark.parametrize("lora", [None, {"targets": ["q_proj", "o_proj"]}])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-3), (torch.bfloat16, 0.1)])
def test_gradients_are_the_cpus(folder, tmp_path, lora, dtype, tolerance):  # noqa: F811
    results, rng = [], random.Random(0)
    for device in map(torch.device, ("cpu", "cuda")):
        torch.manual_seed(0)
        lm = SpeechLM(backbone=str(folder), lora=lora, plain_layers=not results)
        if not results:
            turns = [[random_turn(rng, task)] for task in SPANS]
            rows = TokenRows(TokenStore(save_store(tmp_path, lm.template, turns, length=400)))
        for name, weight in lm.named_parameters():
            if "lora_B" in name:
                weight.data.normal_(0, 0.1)
        model = SpeechGPTModel(lm, ctc_weight=0.3).to(device)
        with autocast(device, dtype if results else torch.float32):
            loss = model(**{k: v.to(device) for k, v in rows.batch([0, 1]).items()})[0]
        loss.backward()
        results.append([loss.detach(), *(p.grad for p in model.parameters() if p.requires_grad)])
    for expected, actual in zip(*results, strict=True):
        assert error(actual.cpu(), expected) < tolerance


@pytest.mark.parametrize("window", [None, 1, 40])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_packed_attention_is_torchs_under_a_mask(window, dtype, tolerance):
    check_packed_attention(window, torch.device("cuda"), dtype, tolerance)


@pytest.mark.parametrize(
    "changes", [{}, {"gradient_checkpointing": True}, {"lm_conf": {"lora": {}}}], ids=str
)
def test_a_training_resumes(backbone, template, tmp_path, changes):
    store = str(save_store(tmp_path / "tokens", template))
    config = {"backbone": str(backbone), "train_tokens": store, "valid_tokens": store, "ngpu": 1}
    config |= {"model_conf": {"ctc_weight": 0.3, "unit_noise": 0.1}}
    train = Training(UnitLMTask, tmp_path, config | changes)
    with stopping(5):
        train("resumed")
    torch.testing.assert_close(train("resumed"), train("straight"), atol=1e-3, rtol=0)


def test_speech_layers_train_on_the_gpu_and_give_the_cpus_results(frozen_recipe, tmp_path):
    shutil.copytree(frozen_recipe.data, tmp_path / "data")
    write_dialogues(tmp_path / "data/dialogues/train.jsonl", [("red", "and ran")])
    run = Recipe(tmp_path, frozen_recipe.parts)
    bfloat16 = [
        f"--{name}_args=--precision bfloat16" for name in ("text2unit", "lm1", "lm2", "lm3")
    ]
    run.run_here("--ngpu", 1, "--lm3_config", run.parts / "lm2.yaml", *bfloat16)
    actual, expected, rounded = (
        SpeechGPT(run.exp / "model", *how).chat(audio=(spell("red and"), 16000))
        for how in (("cuda", "float32"), ("cpu", "float32"), ("cuda", "bfloat16"))
    )
    assert (actual.transcript, actual.text) == (expected.transcript, expected.text)
    assert actual.audio == pytest.approx(expected.audio, abs=1e-3)
    assert re.findall(r"\w+", rounded.transcript.lower()) == ["red", "and"]


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-4), ("bfloat16", 0.05)])
def test_sequences_join_leave_and_fork(folder, precision, tolerance):  # noqa: F811
    torch.compiler.reset()
    runner = load_runner(
        folder, LmConfig(lm="unit_llm", lm_conf={}), torch.device("cuda"), precision
    )
    check_joining_and_forking(folder, runner, tolerance)


@pytest.mark.parametrize("stable", [False, True])
def test_the_encoder_gives_the_cpus_features_at_any_length(tmp_path, stable):
    disturb(save_encoder(tmp_path / "full", "hubert", stable) / "model.safetensors")
    save_truncated(str(tmp_path / "full"), 2, tmp_path / "cut")
    exact, fast = (
        load_encoder(tmp_path / "cut", True, torch.device(device), dtype, layers=[1, 2])
        for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16))
    )
    for samples in (400, 5200, 50000, 719, 41040, 41360):
        (wanted,), (found,) = (each.features(noise(samples) + 0.05) for each in (exact, fast))
        assert found.shape == wanted.shape
        assert max(map(error, found.cpu(), wanted)) < 0.05
