"""Each fast path, held to the plain one."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ANSWERS
from dummies import (
    fastest_runner,
    noise,
    random_turn,
    save_backbone,
    save_encoder,
    save_store,
    say,
    uses_our_kernels,
)
from safetensors.torch import load_file, save_file
from torch.nn.functional import scaled_dot_product_attention

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.backends import cpu, paged
from espnet_speechgpt.backends.kernels.basics import torch_threads
from espnet_speechgpt.backends.kernels.matrices import empty_matrices, multiply, store
from espnet_speechgpt.devices import autocast
from espnet_speechgpt.engine.runner import ModelRunner
from espnet_speechgpt.model import head_loss
from espnet_speechgpt.model.architectures import FAST_TRAINING
from espnet_speechgpt.model.objective import SpeechGPTModel
from espnet_speechgpt.model.packed_attention import Packing
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.prompt.conversation import SPANS, Task
from espnet_speechgpt.tokenizer import encoder
from espnet_speechgpt.tokenizer.encoder import load_encoder, save_truncated
from espnet_speechgpt.tokenizer.fast_encoder import FastEncoder
from espnet_speechgpt.tokenizer.products import Products
from espnet_speechgpt.training.datasets import TokenRows
from espnet_speechgpt.vocoder.generator import UnitGenerator, for_inference

CPU = torch.device("cpu")
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}
SHAPES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN, "tied": False},
    "mistral": {"family": "mistral", "sliding_window": 70, "head_dim": 80},  # wider than a panel
    "qwen2": {"family": "qwen2", "num_attention_heads": 8, "num_key_value_heads": 1}
    | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": {"family": "qwen3", "num_key_value_heads": 4},
}
TRAINED = SHAPES | {name: {"family": name} for name in sorted(FAST_TRAINING - set(SHAPES))}
TRAINED["qwen3_moe"] |= {"num_experts_per_tok": 4}  # all: rounding would change a near tie's choice


def disturb(path):
    """Biases and norms start at 0 and 1, which would hide their being left out."""
    torch.manual_seed(0)
    weights = {n: w + 0.1 * torch.randn_like(w) * (w.ndim == 1) for n, w in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@pytest.fixture(scope="module", params=TRAINED)
def folder(request, tmp_path_factory):
    made = save_backbone(tmp_path_factory.mktemp("llm"), "paper", **TRAINED[request.param])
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
        with torch_threads():
            found = torch.from_numpy(multiply(x.numpy(), matrices, 1))
        assert error(found[:, :outputs], x @ weight.T + bias) < most


@torch.no_grad()
@pytest.mark.parametrize("folder", cpu.ARCHITECTURES, indirect=True)
@pytest.mark.parametrize("precision, most", [("float32", 1e-5), ("bfloat16", 2e-2), ("int8", 4e-2)])
def test_the_kernels_give_transformers_logits_and_the_same_bits_in_any_batch(
    folder, precision, most
):
    lm = SpeechLM(backbone=str(folder)).eval()
    runner, system = fastest_runner(folder, precision), lm.template.preamble(Task.ASR).ids
    ids = system + random.Random(0).choices(range(lm.template.vocabulary.size), k=200)
    (states,) = runner.run([runner.backend.new_cache()], [ids])
    assert error(runner.logits(states), lm(torch.tensor([ids]))[0][0]) < most
    assert torch.equal(runner.logits(states, True), runner.logits(states)[:, lm.first_unit :])

    caches = [runner.backend.new_cache() for _ in range(3)]
    runner.run(caches, [ids[5:9], ids[:3], ids[:1]])
    runner.run(caches[:2], [ids[:7], ids[3:-40]])
    runner.run(caches[1:2], [[1, 2, 3]])
    cache = caches[1].copy(len(ids) - 40)
    assert torch.equal(torch.cat([runner.run([cache], [[i]])[0] for i in ids[-40:]]), states[-40:])


@torch.no_grad()
@pytest.mark.parametrize("folder", cpu.ARCHITECTURES, indirect=True)
def test_on_the_reference_back_end_sequences_join_leave_and_fork(folder):
    check_joining_and_forking(folder, ModelRunner(SpeechLM(backbone=str(folder))), 1e-5)


@pytest.mark.parametrize("folder", sorted(FAST_TRAINING - {"qwen3_moe"}), indirect=True)
def test_on_a_gpus_back_end_they_do_too_and_give_their_slots_back(folder, monkeypatch):
    monkeypatch.setattr(paged, "FIRST_SLOTS", 8)
    lm = SpeechLM(backbone=str(folder))
    check_joining_and_forking(folder, ModelRunner(lm, backend := paged.PagedBackend(lm.llm)), 1e-5)
    assert list(backend._slots.take(9)) == list(range(1, 10))


@torch.no_grad()
def check_joining_and_forking(folder, runner, tolerance):
    lm, rng, sequences = SpeechLM(backbone=str(folder)).eval(), random.Random(0), []
    for _ in range(40):
        if len(sequences) < 3 or rng.random() < 0.2:
            sequences.append((runner.backend.new_cache(), []))
        cache, ids = rng.choice(sequences)
        if ids and rng.random() < 0.3:
            sequences.append((cache.copy(kept := rng.randint(1, len(ids))), ids[:kept]))
        elif ids and rng.random() < 0.2:
            cache.crop(kept := rng.randint(1, len(ids)))
            del ids[kept:]
        batch = rng.sample(sequences, rng.randint(1, len(sequences)))
        for _ in range(rng.randint(1, 2)):
            new = [rng.choices(range(2, 9), k=rng.choice([1, 1, 1, 5])) for _ in batch]
            states = runner.run([cache for cache, _ in batch], new)
            for (_, ids), more in zip(batch, new, strict=True):
                ids += more
        alone = lm(torch.tensor([batch[0][1]]))[0][0, -len(new[0]) :]
        assert error(runner.logits(states[0]).cpu(), alone) < tolerance


@pytest.mark.long
def test_the_kernels_on_a_cpu_without_avx512():
    without = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "-avx512f"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "mistral and same_bits"]
    done = subprocess.run(command, env=os.environ | without, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("lora", [None, {"targets": ["q_proj", "o_proj"]}])
@pytest.mark.parametrize("dtype, most", [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_our_layers_and_loss_give_transformers_gradients(
    folder, tmp_path, monkeypatch, lora, dtype, most
):
    monkeypatch.setattr(head_loss, "ROWS", 50)
    monkeypatch.setattr(head_loss, "CACHED_LOGITS", 3000)
    results, rng = [], random.Random(0)
    for plain in (True, False):
        torch.manual_seed(0)
        lm = SpeechLM(backbone=str(folder), lora=lora, plain_layers=plain)
        if plain:
            turns = [[random_turn(rng, task)] for task in SPANS]
            rows = TokenRows(TokenStore(save_store(tmp_path, lm.template, turns, length=400)))
        for name, weight in lm.named_parameters():
            if "lora_B" in name:
                weight.data.normal_(0, 0.1)
        assert lm.fast_training != plain
        model = SpeechGPTModel(lm, ctc_weight=0.3)
        with autocast(CPU, torch.float32 if plain else dtype):
            loss = model(**rows.batch([0, 1]))[0]
        (3 * loss).backward()
        results.append([loss.detach(), *(p.grad for p in lm.parameters() if p.requires_grad)])
    for wanted, found in zip(*results, strict=True):
        assert error(found, wanted) < most


@pytest.mark.parametrize("window", [None, 1, 40])
@pytest.mark.parametrize("way", ["in_blocks", "by_sample"])  # the CPU's, and a GPU's
def test_packed_attention_is_torchs_under_a_mask(window, way):
    check_packed_attention(window, CPU, torch.float32, 1e-5, way)


def check_packed_attention(window, device, dtype, tolerance, way="attend"):
    torch.manual_seed(0)
    positions = torch.cat([torch.arange(length) for length in (1, 150, 63, 2, 104)])
    distance = torch.arange(320)[:, None] - torch.arange(320)
    mask = (distance >= 0) & (distance <= positions[:, None]) & (distance < (window or 320))
    given = [torch.randn(320, heads, 8, requires_grad=True) for heads in (4, 2, 2)]
    by_head = (each.transpose(0, 1) for each in given)
    expected = scaled_dot_product_attention(*by_head, mask, scale=0.3, enable_gqa=True).transpose(
        0, 1
    )
    placed = (each.to(device, dtype) for each in given)
    actual = getattr(Packing(positions, device), way)(*placed, 0.3, window).to(CPU, torch.float32)
    gradient = torch.randn(320, 4, 8)
    results = ([out, *torch.autograd.grad(out, given, gradient)] for out in (actual, expected))
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", ["hubert", "wav2vec2", "wavlm"])
@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
def test_the_fast_encoder_agrees_at_any_length(tmp_path, monkeypatch, family, stable, dtype):
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        # A GPU's products, then, which any CPU can run.
        monkeypatch.setattr(encoder, "products_for", lambda _, t: t == dtype and Products(t))
    disturb(save_encoder(tmp_path / "full", family, stable) / "model.safetensors")
    save_truncated(str(tmp_path / "full"), 2, tmp_path / "cut")
    exact, fast = (
        load_encoder(tmp_path / "cut", False, CPU, t, layers=[1, 2]) for t in (torch.float32, dtype)
    )
    assert [isinstance(e._run, FastEncoder) for e in (exact, fast)] == [False, family != "wavlm"]
    for samples in (400, 719, 5200, 5520, 10639, 30000):
        audio = noise(samples) + 0.05  # a group norm must take the offset out
        (wanted,), (found,) = exact.features(audio), fast.features(audio)
        assert max(map(error, found, wanted), default=1) < (0.12 if dtype == torch.int8 else 0.05)
        assert found.shape == wanted.shape


@torch.no_grad()
@pytest.mark.parametrize("dtype, most", [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_a_vocoder_for_inference_agrees_at_any_length(dtype, most):
    def build():
        torch.manual_seed(0)
        return UnitGenerator(5, 1, 8, 4, head_conf={"channels": 64})

    plain, fast, voice = build().train(), for_inference(build().eval(), dtype), torch.tensor([0])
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
    assert uses_our_kernels(fast.engine.runner)
    clip = say("red green blue black", 1), 16000
    assert np.mean(np.repeat(*fast.units(clip)) == np.repeat(*model.units(clip))) >= 0.97
