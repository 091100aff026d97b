"""Each fast path, held to the plain one."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ANSWERS
from dummies import noise, random_turn, save_backbone, save_encoder, save_store, say
from safetensors.torch import load_file, save_file

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.devices import autocast
from espnet_speechgpt.inference.cpu_runner import CpuRunner
from espnet_speechgpt.kernels.basics import torchs_threads
from espnet_speechgpt.kernels.matrices import empty_matrices, multiply, store
from espnet_speechgpt.lm import head_loss
from espnet_speechgpt.lm.attention import Packing
from espnet_speechgpt.lm.espnet_model import SpeechGPTModel
from espnet_speechgpt.lm.store import TokenStore
from espnet_speechgpt.lm.unit_lm import UnitLM
from espnet_speechgpt.prompt.conversation import SPANS, Task
from espnet_speechgpt.training.datasets import TokenRows
from espnet_speechgpt.units.encoder import Encoder, save_truncated
from espnet_speechgpt.units.fast_encoder import FastEncoder
from espnet_speechgpt.vocoder.generator import UnitGenerator, settled

CPU = torch.device("cpu")
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}
SHAPES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN, "tied": False},
    "mistral": {"family": "mistral", "sliding_window": 70, "head_dim": 80},  # wider than a panel
    "qwen2": {"family": "qwen2", "num_attention_heads": 8, "num_key_value_heads": 1}
    | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {"family": "qwen3", "num_key_value_heads": 4},
}


def disturb(path):
    """Biases and norms start at 0 and 1, which would hide their being left out."""
    torch.manual_seed(0)
    weights = {n: w + 0.1 * torch.randn_like(w) * (w.ndim == 1) for n, w in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@pytest.fixture(scope="module", params=SHAPES)
def folder(request, tmp_path_factory):
    made = save_backbone(tmp_path_factory.mktemp("llm"), "paper", **SHAPES[request.param])
    disturb(made / "model.safetensors")
    return made


@pytest.mark.parametrize("precision, most", [("float32", 1e-6), ("bfloat16", 6e-3), ("int8", 2e-2)])
def test_products_of_any_shape(precision, most):
    rng = random.Random(0)
    for _ in range(25):
        rows, inputs, outputs = rng.randint(1, 200), 2 * rng.randint(8, 99), rng.randint(9, 200)
        x, weight, bias = (
            torch.randn(rows, inputs),
            torch.randn(outputs, inputs),
            torch.randn(outputs),
        )
        store(matrices := empty_matrices(precision, 2, outputs, inputs), 1, weight, bias)
        with torchs_threads():
            found = torch.from_numpy(multiply(x.numpy(), matrices, 1, 0))
        assert error(found[:, :outputs], x @ weight.T + bias) < most


@torch.no_grad()
@pytest.mark.parametrize("precision, most", [("float32", 1e-5), ("bfloat16", 2e-2), ("int8", 4e-2)])
def test_the_kernels_give_transformers_logits_and_the_same_bits_in_any_batch(
    folder, precision, most
):
    lm = UnitLM(backbone=str(folder)).eval()
    runner, system = CpuRunner(folder, lm.llm.config, precision), lm.template.preamble(Task.ASR).ids
    ids = system + random.Random(0).choices(range(lm.template.vocabulary.size), k=200)
    (whole,) = runner.new_cache(1).read([ids])
    assert len(whole) == 200  # the system prompt is read once, for all
    assert error(runner.logits(whole), lm(torch.tensor([ids]))[0][0, -200:]) < most
    assert torch.equal(runner.logits(whole, 70), runner.logits(whole)[:, 70:])

    cache = runner.new_cache(3)
    cache.read([ids[5:9], ids[:3], ids[:1]])
    cache.keep([0, 1])
    cache.read([ids[:7], ids[3:-40]])
    cache.keep([1])
    cache.read([[1, 2, 3]])
    cache.crop(len(ids) - 40)
    assert torch.equal(torch.cat([cache.read([[id]])[0] for id in ids[-40:]]), whole[-40:])


@pytest.mark.long
def test_the_kernels_on_a_cpu_without_avx512():
    without = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "-avx512f"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "mistral and same_bits"]
    done = subprocess.run(command, env=os.environ | without, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("lora", [None, {"targets": ["q_proj", "down_proj"]}])
@pytest.mark.parametrize("dtype, most", [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_our_layers_and_loss_give_transformers_gradients(
    folder, tmp_path, monkeypatch, lora, dtype, most
):
    monkeypatch.setattr(head_loss, "ROWS", 50)
    monkeypatch.setattr(head_loss, "CACHED_LOGITS", 3000)
    results, rng = [], random.Random(0)
    for plain in (True, False):
        torch.manual_seed(0)
        lm = UnitLM(backbone=str(folder), lora=lora, plain_layers=plain)
        if plain:
            turns = [[random_turn(rng, task)] for task in SPANS]
            rows = TokenRows(TokenStore(save_store(tmp_path, lm.template, turns, length=400)))
        for name, weight in lm.named_parameters():
            if "lora_B" in name:
                weight.data.normal_(0, 0.1)
        with autocast(CPU, torch.float32 if plain else dtype):
            loss = SpeechGPTModel(lm, ctc_weight=0.3)(**rows.batch([0, 1]))[0]
        (3 * loss).backward()
        results.append([loss.detach(), *(p.grad for p in lm.parameters() if p.requires_grad)])
    for wanted, found in zip(*results, strict=True):
        assert error(found, wanted) < most


@pytest.mark.parametrize("window", [None, 1, 40])
def test_the_gpus_attention_equals_the_cpus(window):
    torch.manual_seed(0)
    packing = Packing(torch.cat([torch.arange(length) for length in (1, 150, 63, 2, 104)]))
    given = [torch.randn(320, heads, 8, requires_grad=True) for heads in (4, 2, 2)]
    results, gradient = [], torch.randn(320, 4, 8)
    for attend in (packing.by_sample, packing.in_blocks):
        output = attend(*given, window)
        results.append([output, *torch.autograd.grad(output, given, gradient)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", ["hubert", "wav2vec2", "wavlm"])
@pytest.mark.parametrize("stable", [False, True])
def test_the_bfloat16_encoder_agrees_at_any_length(tmp_path, family, stable):
    disturb(save_encoder(tmp_path / "full", family, stable) / "model.safetensors")
    save_truncated(str(tmp_path / "full"), 2, tmp_path / "cut")
    exact, fast = (
        Encoder(tmp_path / "cut", False, CPU, t) for t in (torch.float32, torch.bfloat16)
    )
    has_it = family != "wavlm" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    assert [isinstance(each._run, FastEncoder) for each in (exact, fast)] == [False, has_it]
    for samples in (400, 719, 5200, 5520, 10639, 30000):
        audio = noise(samples) + 0.05  # a group norm must take the offset out
        (wanted,), (found,) = exact.features(audio), fast.features(audio)
        assert max(map(error, found, wanted), default=1) < 0.05
        assert found.shape == wanted.shape


@torch.no_grad()
@pytest.mark.parametrize("dtype, most", [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_a_settled_vocoder_agrees_at_any_length(dtype, most):
    def build():
        torch.manual_seed(0)
        return UnitGenerator(5, 1, 8, 4, head_conf={"channels": 64})

    plain, fast, voice = build().train(), settled(build().eval(), dtype), torch.tensor([0])
    for length in (1, 31, 32, 33, 257):
        frames = torch.randint(5, (1, length))
        wanted, found = plain(frames, voice), fast(frames, voice)
        assert max(error(found, wanted), error(found[..., -320:], wanted[..., -320:])) < most


@pytest.mark.parametrize("precision", [None, "bfloat16", "int8"])
def test_a_model_answers_the_same_in_each_precision(recipe, model, precision):
    fast = SpeechGPT(recipe.exp / "model", "cpu", precision)
    for question, answer in ANSWERS.items():
        reply = fast.chat(audio=(say(question), 16000))
        assert (reply.transcript, reply.text) == (question, answer)
    assert isinstance(fast.engine.runner, CpuRunner)
    clip = say("red green blue black", 1), 16000
    assert np.mean(np.repeat(*fast.units(clip)) == np.repeat(*model.units(clip))) >= 0.97
