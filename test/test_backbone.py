import random

import numpy as np
import pytest
import torch
from dummies import (
    CODEBOOK,
    NUM_UNITS,
    decode,
    fastest_runner,
    random_text,
    random_turn,
    save_backbone,
    save_llm,
    save_store,
)
from trainings import Training
from transformers import AutoModelForCausalLM, AutoTokenizer, T5Config

from espnet_speechgpt.engine.decoder import Decoder
from espnet_speechgpt.engine.runner import ModelRunner
from espnet_speechgpt.model.expansion import expand_backbone
from espnet_speechgpt.model.objective import SpeechGPTModel, restarting_positions
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.model.token_store import pack, to_tokens
from espnet_speechgpt.prompt.conversation import Request, Span, Task, Turn, spans
from espnet_speechgpt.prompt.template import Role, Template, TemplateText
from espnet_speechgpt.tasks.lm import UnitLMTask
from espnet_speechgpt.zoo.manifest import Sampling

FAMILIES = {
    "llama": {"family": "llama", "kind": "pieces", "tied": False},
    "llama-bytes": {"family": "llama", "kind": "bytes", "tied": True},
    "mistral": {"family": "mistral", "kind": "pieces", "tied": False, "sliding_window": 16},
    "qwen2": {"family": "qwen2", "kind": "bytes", "tied": True, "spare": 40},
    "qwen3": {"family": "qwen3", "kind": "bytes", "tied": False, "spare": 40},
    "gemma3": {"family": "gemma3_text", "kind": "pieces", "tied": True},
    "phi3": {"family": "phi3", "kind": "pieces", "tied": False},
    "olmo2": {"family": "olmo2", "tied": False},
    "smollm3": {"family": "smollm3", "tied": True},
    "qwen3-moe": {"family": "qwen3_moe", "tied": False},
    # These have no fast path at all. Each changes its logits after the head.
    "gemma2": {"family": "gemma2", "kind": "pieces", "final_logit_softcapping": 2.0},
    "granite": {"family": "granite", "logits_scaling": 4.0, "embedding_multiplier": 3.0},
}


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("llm"), "paper", **FAMILIES[request.param])


@pytest.fixture
def lm(folder):
    return SpeechLM(backbone=str(folder)).eval()


def test_old_rows_stay_and_each_unit_gets_its_own(folder, lm):
    old = AutoModelForCausalLM.from_pretrained(folder.parent / "source")
    vocabulary, size = lm.template.vocabulary, old.config.vocab_size
    assert vocabulary.encode_units(list(range(NUM_UNITS))) == list(range(size, size + NUM_UNITS))
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.equal(getattr(lm.llm, table)().weight, getattr(old, table)().weight)
    for table in (lm.speech_embedding, lm.speech_head):
        assert len(table.weight.unique(dim=0)) == vocabulary.size - size
    tied = lm.llm.get_input_embeddings().weight is lm.llm.get_output_embeddings().weight
    assert (
        tied
        == (lm.speech_embedding.weight is lm.speech_head.weight)
        == old.config.tie_word_embeddings
    )
    with pytest.raises(ValueError, match=f"unit {NUM_UNITS} is outside"):
        vocabulary.encode_units([NUM_UNITS])


def test_units_with_like_centroids_can_start_with_like_rows(folder, tmp_path):
    centroids = torch.randn(NUM_UNITS, 64, generator=torch.Generator().manual_seed(0))
    centroids[1] = centroids[0] + 0.05
    np.save(tmp_path / "centroids.npy", centroids.numpy())
    source, text = str(folder.parent / "source"), TemplateText.load("paper")
    expand_backbone(source, text, CODEBOOK, tmp_path, centroids=tmp_path / "centroids.npy")
    lm = SpeechLM(backbone=str(tmp_path))
    for table in (lm.speech_embedding, lm.speech_head):
        rows = table.weight[:NUM_UNITS]
        near, *others = (rows[1:] - rows[0]).norm(dim=1)
        assert 0 < near < min(others) / 4


@pytest.mark.parametrize("folder", ["llama", "mistral", "qwen2", "qwen3", "gemma3"], indirect=True)
def test_new_layers_keep_only_the_tables(folder, lm, tmp_path):
    source, text = str(folder.parent / "source"), TemplateText.load("paper")
    for name in ("a", "b"):
        expand_backbone(source, text, CODEBOOK, tmp_path / name, new_feed_forward=24)
    new, again = (SpeechLM(backbone=str(tmp_path / name)).llm.state_dict() for name in ("a", "b"))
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
    for table in (lm.speech_embedding, lm.speech_head):
        assert table.weight.grad.abs().sum(1).all()


@torch.no_grad()
def test_the_logits_are_those_of_transformers_on_the_joined_tables(folder, lm):
    ids = torch.randint(lm.template.vocabulary.size, (2, 30))
    expected = AutoModelForCausalLM.from_pretrained(folder)(ids).logits
    torch.testing.assert_close(lm(ids)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("lora", [None, {"rank": 8}])
def test_it_learns_to_transcribe(folder, lm, tmp_path, lora):
    heard = {"red": [1, 2, 3], "blue green": [7, 8, 9, 4]}
    prompts = {text: spans(instruction="red", speech=units) for text, units in heard.items()}
    turns = [[Turn(Task.ASR, prompt, spans(transcript=text))] for text, prompt in prompts.items()]
    source, text = str(folder.parent / "source"), TemplateText.load("compact")
    expand_backbone(source, text, CODEBOOK, start := tmp_path / "start")
    store = str(save_store(tmp_path / "tokens", Template.load(start), turns, max_turns=1))
    config = {"backbone": str(start), "train_tokens": store, "valid_tokens": store}
    config |= {"lm_conf": {"lora": lora}, "model_conf": {"ctc_weight": 0.3}, "precision": "float32"}
    config |= {
        "max_steps": 60,
        "checkpoint_interval": 60,
        "batch_size": 1,
        "optim_conf": {"lr": 0.01},
    }
    Training(UnitLMTask, tmp_path, config)("run")
    decoder = Decoder(fastest_runner(tmp_path / "run/model"), 9)
    requests = [Request(Task.ASR, prompt) for prompt in prompts.values()]
    for weight in (0, 0.9):
        replies = decode(decoder, requests, Sampling(ctc_weight=weight, max_text_tokens=9))
        assert [reply.text("transcript") for reply in replies] == list(heard)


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
    lm, rng = SpeechLM(backbone=str(folder), plain_layers=plain).eval(), random.Random(0)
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
    for runner in (ModelRunner(lm), fastest_runner(folder)):
        decoder = Decoder(runner, 20)
        replies.append([grammar.spans for grammar in decode(decoder, requests, sampling)])
        replies.append([decode(decoder, [request], sampling)[0].spans for request in requests])
    assert replies == [replies[0]] * 4


def test_spare_and_special_ids_are_never_sampled(lm, monkeypatch):
    vocabulary, honest = lm.template.vocabulary, lm.logits
    bias = torch.full((vocabulary.size,), 99.0)
    bias[vocabulary.text_ids] = 0
    bias[vocabulary.unit_ids.start :] = 0
    monkeypatch.setattr(
        lm, "logits", lambda states, only: honest(states, only) + bias[only * lm.first_unit :]
    )
    chosen = []
    monkeypatch.setattr(lm.template, "decode", lambda n, ids: chosen.extend(ids) or Span(n, []))
    decode(
        Decoder(ModelRunner(lm), 9),
        [Request(Task.SPEECH_TO_SPEECH, spans(speech=[1]))],
        Sampling(max_text_tokens=9),
    )
    assert chosen
    assert not bias[chosen].any()


def test_pruning_keeps_the_corpus_tokens_and_their_rows(folder, lm, tmp_path):
    source, text = str(folder.parent / "source"), TemplateText.load("compact")
    expand_backbone(source, text, CODEBOOK, tmp_path, layers=1, texts_to_keep=["red blue"])
    small, full = Template.load(tmp_path).vocabulary, lm.template.vocabulary
    assert len(small.text_ids) < len(full.text_ids)
    pruned = SpeechLM(backbone=str(tmp_path)).llm
    assert len(pruned.get_decoder().layers) == 1
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert torch.equal(
            getattr(pruned, table)().weight[small.layout.start + small.encode_words("blue red")],
            getattr(lm.llm, table)().weight[full.layout.start + full.encode_words("blue red")],
        )
    assert small.decode(small.encode_words("green नमस्ते </s>")) == "green नमस्ते </s>"


def test_unsupported_backbones_are_refused_by_name(tmp_path):
    T5Config().save_pretrained(tmp_path / "t5")
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    save_llm(tmp_path / "rope", rope_parameters=rope)
    save_llm(tmp_path / "recurrent", "mamba")
    for name, cause in (
        ("t5", "is a t5 model"),
        ("recurrent", "keeps a state"),
        ("rope", "dynamic rotary"),
        ("no", "not a usable"),
    ):
        with pytest.raises(ValueError, match=f"{name} .*{cause}"):
            expand_backbone(
                str(tmp_path / name), TemplateText.load("paper"), CODEBOOK, tmp_path / "x"
            )
