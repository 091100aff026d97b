"""`speechgpt export`: folders that transformers and peft read as they are."""

import json
import random
import shutil

import numpy as np
import peft
import pytest
import sentencepiece
import torch
from conftest import ANSWERS, last_error
from dummies import CODEBOOK, ROOT, WORDS, save_llm, say
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.foreign.tokenizer_files import write_tokenizer
from espnet_speechgpt.model.expansion import expand_backbone
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.conversation import Exchange, Request, Task, spans
from espnet_speechgpt.prompt.template import Template, TemplateText
from espnet_speechgpt.tokenizer.codebook import Codebook

THETA = {"rope_theta": 1e5}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ROTARY = {
    "llama": {"rope_parameters": THETA | {"rope_type": "default"}},
    "llama3": {"rope_parameters": THETA | LLAMA3 | {"original_max_position_embeddings": 32}},
    "mistral": {"family": "mistral", "rope_parameters": THETA | {"rope_type": "default"}}
    | {"sliding_window": 9, "kind": "pieces"},
    "qwen2": {"family": "qwen2", "rope_parameters": THETA | {"rope_type": "yarn", "factor": 4.0}},
    "gemma3": {"family": "gemma3_text", "kind": "pieces"}
    | {
        "rope_parameters": {
            "full_attention": THETA | {"rope_type": "linear", "factor": 2.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        }
    },
}
ROTARY |= {
    name: {"family": name, "rope_parameters": THETA | {"rope_type": "default"}}
    for name in ("qwen3", "qwen3_moe", "phi3", "olmo2", "smollm3")
}
OLDER_TEXT = "[Human] red green" + "<3><1><4><9>" * 10 + "[in text]"


def export_with(name, folder):
    """The stored model's export, with another LM whose weights are the same on any machine."""
    shutil.unpack_archive(ROOT / "test/fixtures/stored/model.zip", folder)
    lm, codebook = folder / "model/lm", Codebook.read(folder / "model/codebook")
    llm = save_llm(folder / "llm", spare=2, **ROTARY[name])
    expand_backbone(str(llm), TemplateText.load("compact"), codebook, lm)
    rng, weights = np.random.RandomState(0), sorted(load_file(lm / "model.safetensors").items())
    drawn = {n: rng.normal(w.ndim == 1, 0.2, w.shape).astype("f4") for n, w in weights}
    save_file(drawn, lm / "model.safetensors", {"format": "pt"})
    main(["export", "--model", str(folder), "-o", str(folder / "export")])
    return folder / "export"


@torch.no_grad()
@pytest.mark.parametrize("name", ROTARY)
def test_transformers_4_gave_our_ids_and_logits_for_this_export(tmp_path, name):
    recorded = json.loads((ROOT / "test/fixtures/transformers4.json").read_text())
    folder = export_with(name, tmp_path)
    config = json.loads((folder / "config.json").read_text())
    ids = AutoTokenizer.from_pretrained(folder).encode(OLDER_TEXT)
    ours = SpeechLM(backbone=str(tmp_path / "model/lm"))(torch.tensor([ids]))[0][0, -1, -16:]
    results = [result for key, result in recorded.items() if key.startswith(f"{name} in ")]
    assert results
    for result in results:
        read = {key: v for key, v in result["config"].items() if key != "transformers_version"}
        assert {key: config.get(key) for key in read} == read
        assert result["ids"] == ids
        assert result["logits"] == pytest.approx(ours.tolist(), abs=1e-4)
    newest = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids])).logits[0, -1, -16:]
    torch.testing.assert_close(newest, ours, atol=1e-6, rtol=0)


@pytest.fixture(params=["trained", "imported"])
def source(request, recipe, imported):
    return imported if request.param == "imported" else recipe.exp / "model"


@pytest.fixture
def export(tmp_path):
    def run(model, what="merged"):
        main(["export", "--model", str(model), "--what", what, "-o", str(tmp_path / what)])
        return tmp_path / what

    return run


@torch.no_grad()
def test_the_merged_lm_and_the_adapter_on_its_base_give_our_logits(source, export):
    ours = SpeechLM(backbone=str(source / "lm"))
    ids = torch.randint(ours.template.vocabulary.size, (2, 30))
    merged = AutoModelForCausalLM.from_pretrained(export(source))
    torch.testing.assert_close(merged(ids).logits, ours(ids)[0], atol=1e-6, rtol=0)
    base = AutoModelForCausalLM.from_pretrained(export(source, "base"))
    assert not torch.allclose(base(ids).logits, ours(ids)[0], atol=1e-3)
    adapted = peft.PeftModel.from_pretrained(base, export(source, "adapter"))
    torch.testing.assert_close(adapted(ids).logits, ours(ids)[0], atol=1e-4, rtol=0)


def test_its_prompts_and_chat_template_give_our_ids(source, export):
    folder, engine = export(source), SpeechGPT(source).engine
    tokenizer, template = AutoTokenizer.from_pretrained(folder), Template.load(source / "lm")

    def ours(task, history=(), **contents):
        request = Request(task, spans(**contents), history=history)
        return template.prompt(request) + template.replies[task].opening

    assert tokenizer.eos_token == ("</s>" if template.text.joined else "<eoa>")
    prompts = json.loads((folder / "prompts.json").read_text())
    assert set(prompts) == set(Task) - {Task.AUDIO_INSTRUCTION}
    for task, prompt in prompts.items():
        slots = {"instruction": engine.manifest.instructions.get(task)}
        slots |= {
            "text": "{text}" in prompt and "Is it red?",
            "speech": "{speech}" in prompt and [3, 0],
        }
        text = prompt.replace("{text}", "Is it red?").replace("{speech}", "<3><0>")
        assert tokenizer.encode(text) == ours(Task(task), **{n: v for n, v in slots.items() if v})

    texts = zip(["user", "assistant", "user"], ["red", "It is green.", "blue?"], strict=True)
    chat = tokenizer.apply_chat_template([{"role": r, "content": text} for r, text in texts])
    history = (Exchange("red", "It is green."),)
    assert chat["input_ids"] == ours(Task.TEXT_TO_TEXT, history, text="blue?")


def test_plain_generation_hears_answers_and_stops(recipe, model, export):
    folder = export(recipe.exp / "model.zip")
    tokenizer, llm = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder),
    )
    speech = "".join(f"<{unit}>" for unit in model.units((say("red"), 16000)).units)
    prompt = json.loads((folder / "prompts.json").read_text())["speech_to_text"]
    asked = tokenizer(prompt.replace("{speech}", speech), return_tensors="pt")
    reply = tokenizer.decode(llm.generate(**asked, do_sample=False)[0])
    assert reply.endswith(f"[tq] red[ta] {ANSWERS['red']}<eoa>")


@pytest.mark.parametrize(
    "kind, spare, pruned", [("bytes", 5, False), ("bytes", 0, True), ("pieces", 3, False)]
)
def test_every_id_has_its_token(tmp_path, kind, spare, pruned):
    llm, folder = save_llm(tmp_path / "llm", kind=kind, spare=spare), tmp_path / "lm"
    texts = [*WORDS, "café"] if pruned else None
    expand_backbone(str(llm), TemplateText.load("paper"), CODEBOOK, folder, texts_to_keep=texts)
    vocabulary = Template.load(folder).vocabulary
    write_tokenizer(folder, vocabulary, "<eoa>", None, tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert len(tokenizer) == vocabulary.size
    expected = [*vocabulary.layout.start, vocabulary.unit_ids[5], vocabulary.marker_ids["<eoa>"]]
    assert tokenizer.encode("<5><eoa>") == expected

    # What llama.cpp's converter reads, where it wouldn't know the tokenizer.
    assert (tmp_path / "out/tokenizer.model").exists() == (pruned or kind == "pieces")
    if pruned or kind == "pieces":
        pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/tokenizer.model"))
        rng = random.Random(0)
        for _ in range(50):
            text = " ".join(rng.choices([*WORDS, "This is input:", "greed", "back"], k=4))
            assert pieces.encode(text) == vocabulary.encode(text)


def test_a_model_without_an_adapter_says_so(talker, export, capsys):
    assert "has no adapter" in last_error(capsys, export, talker.exp / "model", "adapter")
