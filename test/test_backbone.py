import random

import numpy as np
import pytest
import torch
from dummies import CODEBOOK, NUM_UNITS, random_text, random_turn, save_backbone, save_llm
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from espnet_speechgpt.inference.cpu_runner import CpuRunner
from espnet_speechgpt.inference.decoder import Decoder
from espnet_speechgpt.inference.runner import PlainRunner
from espnet_speechgpt.lm.backbone import expand_backbone
from espnet_speechgpt.lm.espnet_model import SpeechGPTModel, restarting_positions
from espnet_speechgpt.lm.store import pack, to_tokens
from espnet_speechgpt.lm.unit_lm import UnitLM
from espnet_speechgpt.prompt.conversation import Request, Span, Task, Turn, spans
from espnet_speechgpt.prompt.template import Role, Template, TemplateText
from espnet_speechgpt.zoo.manifest import Sampling

FAMILIES = {
    "llama": {"family": "llama", "kind": "pieces", "tied": False},
    "llama-bytes": {"family": "llama", "kind": "bytes", "tied": True},
    "mistral": {"family": "mistral", "kind": "pieces", "tied": False, "sliding_window": 16},
    "qwen2": {"family": "qwen2", "kind": "bytes", "tied": True, "spare": 40},
    "qwen3": {"family": "qwen3", "kind": "bytes", "tied": False, "spare": 40},
}


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("llm"), "paper", **FAMILIES[request.param])


@pytest.fixture
def lm(folder):
    return UnitLM(backbone=str(folder)).eval()


def test_old_rows_stay_and_each_unit_gets_its_own(folder, lm):
    old = AutoModelForCausalLM.from_pretrained(folder.parent / "source")
    vocabulary, size = lm.template.vocabulary, old.config.vocab_size
    assert vocabulary.encode_units(list(range(NUM_UNITS))) == list(range(size, size + NUM_UNITS))
    for table in ("get_input_embeddings", "get_output_embeddings"):
        before, after = getattr(old, table)().weight, getattr(lm.llm, table)().weight
        assert torch.equal(after[:size], before)
        assert len(after[size:].unique(dim=0)) == vocabulary.size - size
    tied = lm.llm.get_input_embeddings().weight is lm.llm.get_output_embeddings().weight
    assert tied == old.config.tie_word_embeddings
    with pytest.raises(ValueError, match=f"unit {NUM_UNITS} is outside"):
        vocabulary.encode_units([NUM_UNITS])


def test_units_with_like_centroids_can_start_with_like_rows(folder, tmp_path):
    centroids = torch.randn(NUM_UNITS, 64, generator=torch.Generator().manual_seed(0))
    centroids[1] = centroids[0] + 0.05
    np.save(tmp_path / "centroids.npy", centroids.numpy())
    source, text = str(folder.parent / "source"), TemplateText.load("paper")
    expand_backbone(source, text, CODEBOOK, tmp_path, centroids=tmp_path / "centroids.npy")
    lm = UnitLM(backbone=str(tmp_path))
    for table in (lm.llm.get_input_embeddings(), lm.llm.get_output_embeddings()):
        rows = table.weight[list(lm.template.vocabulary.unit_ids)]
        near, *others = (rows[1:] - rows[0]).norm(dim=1)
        assert 0 < near < min(others) / 4


def test_new_layers_keep_only_the_tables(folder, lm, tmp_path):
    source, text = str(folder.parent / "source"), TemplateText.load("paper")
    for name in ("a", "b"):
        expand_backbone(source, text, CODEBOOK, tmp_path / name, new_feed_forward=24)
    new, again = (UnitLM(backbone=str(tmp_path / name)).llm.state_dict() for name in ("a", "b"))
    old = lm.llm.state_dict()
    assert len(new["model.layers.0.mlp.up_proj.weight"]) == 24
    for name, weight in new.items():
        assert torch.equal(weight, again[name])
        if "proj.weight" in name or name in ("model.embed_tokens.weight", "lm_head.weight"):
            assert torch.equal(weight, old[name]) == ("proj" not in name)


def test_every_new_row_trains(lm):
    every = list(range(NUM_UNITS))
    reply = spans(transcript="a", answer="b", speech=every)
    turns = [Turn(Task.SPEECH_TO_SPEECH, spans(speech=every), reply)] * 2
    conversation = [
        lm.template.preamble(turns[0].task),
        *(r for t in turns for r in lm.template.turn(t)),
    ]
    tokens = to_tokens(conversation)
    ids, roles = (torch.from_numpy(tokens[field].astype("i8"))[None] for field in ("id", "role"))
    roles[:, 1:] |= Role.SCORED  # or a sliding window hides the prompt's first markers
    SpeechGPTModel(lm)(ids, roles=roles)[0].backward()
    for table in (lm.llm.get_input_embeddings(), lm.llm.get_output_embeddings()):
        assert table.weight.grad[lm.template.vocabulary.unit_ids.start :].abs().sum(1).all()


def test_text_stays_text(folder, lm):
    vocabulary, rng = lm.template.vocabulary, random.Random(0)
    original = AutoTokenizer.from_pretrained(folder.parent / "source")
    assert vocabulary.encode("red green") == original.encode("red green", add_special_tokens=False)
    assert vocabulary.layout.start == original.encode("")
    for text in ["<tool_call> <s> <unk>", *(random_text(rng) for _ in range(50))]:
        ids = vocabulary.encode_words(text)
        assert set(ids) <= set(vocabulary.text_ids) - set(original.added_tokens_decoder)
        assert vocabulary.decode(ids) == text


@pytest.mark.parametrize("plain", [False, True])
@torch.no_grad()
def test_packed_samples_do_not_see_each_other(folder, plain):
    lm, rng = UnitLM(backbone=str(folder), plain_layers=plain).eval(), random.Random(0)
    turns = [random_turn(rng, Task.CONTINUATION, 40) for _ in range(4)]
    rows = pack(
        [to_tokens([lm.template.preamble(t.task), *lm.template.turn(t)]) for t in turns], 200
    )
    ids, roles = (torch.from_numpy(rows[field].astype("i8")) for field in ("id", "role"))
    positions = restarting_positions(roles)
    packed = lm.logits(lm.packed_states(ids[0], positions[0]))
    starts = (positions[0] == 0).nonzero()[:, 0].tolist()
    assert len(starts) == 4
    first, second = slice(*starts[:2]), slice(*starts[1:3])
    torch.testing.assert_close(packed[second], lm(ids[:, second])[0][0], atol=1e-4, rtol=0)
    ids[0, first] = ids[0, first].flip(0)
    changed = lm.logits(lm.packed_states(ids[0], positions[0]))
    assert not torch.equal(changed[first], packed[first])
    assert torch.equal(changed[starts[1] :], packed[starts[1] :])


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 1}, {"ctc_weight": 0.5}])
def test_a_batch_decodes_as_single_runs_do(folder, lm, settings):
    requests = [
        Request(Task.SPEECH_TO_SPEECH, spans(speech=[1, 2, 3] * 70)),
        Request(Task.CONTINUATION, [], (1, 2, 3)),
        Request(Task.ASR, spans(instruction="red", speech=[4, 5, 6, 7])),
        Request(Task.TEXT_TO_TEXT, spans(text="red")),
    ]
    sampling, replies = Sampling(**settings, max_text_tokens=9, seed=0), []
    for runner in (PlainRunner(lm), CpuRunner(folder, lm.llm.config, "float32")):
        decoder = Decoder(runner, 20)
        replies.append([grammar.spans for grammar in decoder(requests, sampling)])
        replies.append([decoder([request], sampling)[0].spans for request in requests])
    assert replies == [replies[0]] * 4


def test_spare_and_special_ids_are_never_sampled(lm, monkeypatch):
    vocabulary, honest = lm.template.vocabulary, lm.logits
    bias = torch.full((vocabulary.size,), 99.0)
    bias[vocabulary.text_ids] = 0
    bias[vocabulary.unit_ids.start :] = 0
    monkeypatch.setattr(lm, "logits", lambda states, first: honest(states, first) + bias[first:])
    chosen = []
    monkeypatch.setattr(lm.template, "decode", lambda n, ids: chosen.extend(ids) or Span(n, []))
    Decoder(PlainRunner(lm), 9)(
        [Request(Task.SPEECH_TO_SPEECH, spans(speech=[1]))], Sampling(max_text_tokens=9)
    )
    assert chosen
    assert not bias[chosen].any()


def test_pruning_keeps_the_corpus_tokens_and_their_rows(folder, lm, tmp_path):
    source, text = str(folder.parent / "source"), TemplateText.load("compact")
    expand_backbone(source, text, CODEBOOK, tmp_path, layers=1, texts_to_keep=["red blue"])
    small, full = Template.load(tmp_path).vocabulary, lm.template.vocabulary
    assert len(small.text_ids) < len(full.text_ids)
    pruned = UnitLM(backbone=str(tmp_path)).llm
    assert len(pruned.get_decoder().layers) == 1
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.equal(
            getattr(pruned, table)().weight[small.layout.start + small.encode_words("blue red")],
            getattr(lm.llm, table)().weight[full.layout.start + full.encode_words("blue red")],
        )
    assert small.decode(small.encode_words("green नमस्ते </s>")) == "green नमस्ते </s>"


def test_unsupported_backbones_are_refused_by_name(tmp_path):
    GPT2Config().save_pretrained(tmp_path / "gpt2")
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    save_llm(tmp_path / "rope", rope_parameters=rope)
    for name, cause in (
        ("gpt2", "is a gpt2 model"),
        ("rope", "dynamic rotary"),
        ("no", "not a usable"),
    ):
        with pytest.raises(ValueError, match=f"{name} .*{cause}"):
            expand_backbone(
                str(tmp_path / name), TemplateText.load("paper"), CODEBOOK, tmp_path / "x"
            )
