"""`speechgpt import`, against what the release's own libraries gave: see `fixtures/`."""

import json
import pickle
import random
import re
import shutil

import joblib
import numpy as np
import pytest
import torch
from conftest import RELEASED, import_options, last_error
from sklearn.cluster import KMeans

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.artefacts.pickles import read_checkpoint
from espnet_speechgpt.bin.speechgpt import main
from espnet_speechgpt.foreign import sources
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.conversation import SPANS, Request, Span, Task, Turn
from espnet_speechgpt.prompt.grammar import ReplyGrammar, ReplyLimits
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.tokenizer.centroids import read_centroids
from espnet_speechgpt.tokenizer.encoder import load_encoder
from espnet_speechgpt.tokenizer.interface import load_tokenizer
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

EXPECTED = dict(np.load(RELEASED / "expected.npz"))
RECORDS = list(map(json.loads, (RELEASED / "records.jsonl").read_text().splitlines()))
ROOMY = ReplyLimits(999, 999, 999, 999)
CPU = torch.device("cpu")


@pytest.fixture
def convert(tmp_path):
    def run(*more, **changes):
        main([*import_options(tmp_path / "out", **changes), *map(str, more)])
        return tmp_path / "out"

    return run


@pytest.fixture(scope="module")
def released_template(imported):
    return Template.load(imported / "lm")


def turn_of(record):
    task, text = Task(record["task"]), record["text"]
    heard, spoken = (list(map(int, re.findall(r"\d+", record[k]))) for k in ("heard", "spoken"))
    contents = record | {"transcript": text}
    sides = zip(SPANS[task], (heard, spoken), strict=True)
    return Turn(task, *([Span(n, contents.get(n, units)) for n in names] for names, units in sides))


def follow(template, task, tokens):
    """The grammar's spans, and the tokens that the model is shown, if it chooses `tokens`."""
    grammar, shown, tokens = ReplyGrammar(template, task, ROOMY), [], list(tokens)
    while not grammar.finished:
        shown += grammar.forced
        if tokens[: len(grammar.forced)] == grammar.forced:
            del tokens[: len(grammar.forced)]
        grammar.forced = []
        before, token = {n: grammar.text(n) for n in ("transcript", "answer")}, tokens.pop(0)
        slot, closings = grammar.choice()
        assert token in closings or token in template.vocabulary.text_ids or slot == "speech"
        grammar.advance(token)
        shown.append(token)
        for name, old in before.items():
            assert grammar.text(name).startswith(old)  # what was streamed is never taken back
    return grammar.spans, shown + grammar.forced


@pytest.mark.parametrize("name", ["hubert_base", "hubert_large"])
def test_units_are_fairseqs(convert, name):
    files = {"encoder": RELEASED / f"{name}.pt", "kmeans": RELEASED / f"{name}_km.bin"}
    codebook = (
        convert("--parts", "units", **files, vocoder=None, lm=None, adapter=None) / "codebook"
    )
    encoder = load_encoder(codebook / "encoder", name == "hubert_large", CPU, torch.float32)
    (features,) = encoder.features(EXPECTED["audio"])
    np.testing.assert_allclose(features, EXPECTED[f"{name}_features"], atol=2e-5)
    units = load_tokenizer(codebook)(EXPECTED["audio"])
    assert np.repeat(*units).tolist() == EXPECTED[f"{name}_units"].tolist()
    with pytest.raises(ValueError, match="only parts of a model"):
        SpeechGPT(codebook.parent)


@pytest.mark.parametrize("name, voices", [("vocoder", ["0"]), ("vocoder_speakers", list("012"))])
def test_waveforms_are_fairseqs(convert, name, voices):
    out = convert("--parts", "vocoder", vocoder=RELEASED / name, lm=None, adapter=None)
    folder, units = VocoderFolder(out / "vocoder"), torch.tensor([3, 0, 11, 7, 2, 9])
    assert folder.config.voices == voices
    with torch.no_grad():
        spoken = folder.load().inference(units, torch.tensor(len(voices) - 1))
    assert len(set(spoken["duration"].tolist())) > 1
    np.testing.assert_allclose(spoken["wav"], EXPECTED[f"{name}_wav"], atol=1e-6)


def test_speakers_get_their_names(convert, tmp_path):
    (tmp_path / "spk2idx").write_text("cy 2\nann 0\n")
    out = convert(vocoder=RELEASED / "vocoder_speakers", speakers=tmp_path / "spk2idx")
    model = SpeechGPT(out, precision="float32")
    spoken = model.engine.vocode([[3, 0, 11, 7, 2, 9]], model.voices.index("cy"))
    assert sorted(model.voices) == ["ann", "cy"]
    np.testing.assert_allclose(spoken, EXPECTED["vocoder_speakers_wav"], atol=1e-6)


def test_samples_and_prompts_have_the_slow_tokenizers_ids(released_template):
    template, fused = released_template, 0
    for record in RECORDS:
        turn = turn_of(record)
        runs = [template.preamble(turn.task), *template.turn(turn)]
        assert [id for run in runs for id in run.ids] == record["ids"], record
        prompt = template.prompt(Request(turn.task, turn.prompt))
        assert record["ids"][: len(prompt)] == prompt
        reply = record["ids"][len(prompt) :]
        spans, shown = follow(template, turn.task, reply)
        assert spans == turn.reply
        assert shown[: len(reply)] == reply
        fused += ".;" in map(template.vocabulary.decode, ([id] for id in reply))
    assert fused  # or the fixture would miss what makes this hard


@pytest.mark.parametrize(
    "task, written, expected",
    [
        (Task.ASR, "What is red?; [ta] It is green.", ["What is red?"]),
        (Task.SPEECH_TO_TEXT, "red; [ta] It is green.; [ua]", ["red", "It is green."]),
        (Task.SPEECH_TO_TEXT, "red<eoa> blue<eoa>", ["red", "blue"]),
        (Task.TEXT_TO_TEXT, "It is green.", ["It is green."]),  # and then </s>
    ],
)
def test_a_reply_of_another_kind_still_gives_the_parts_asked_for(
    released_template, task, written, expected
):
    vocabulary = released_template.vocabulary
    tokens = [*vocabulary.encode(written), vocabulary.special_ids["</s>"]]
    assert [span.content for span in follow(released_template, task, tokens)[0]] == expected


def test_any_choices_give_a_whole_reply_within_the_limit(released_template):
    vocabulary, rng = released_template.vocabulary, random.Random(0)
    pieces = [vocabulary.encode_ending(text) for text in ("; [ta]", ".; [ua]", "<eoa>", ";", "red")]
    for task in list(Task) * 30:
        limits = ReplyLimits(rng.randint(30, 60), *(rng.randint(1, 30) for _ in range(3)))
        grammar, pending = ReplyGrammar(released_template, task, limits), []
        while not grammar.finished:
            slot, closings = grammar.choice()
            pending = pending or list(rng.choice(pieces))
            token = rng.choice(vocabulary.unit_ids) if slot == "speech" else pending.pop(0)
            grammar.advance(rng.choice(closings) if closings and rng.random() < 0.1 else token)
        assert [span.name for span in grammar.spans] == SPANS[task][1]
        assert grammar.used <= limits.reply
        assert "<eoa>" not in str(grammar.spans)


@pytest.mark.parametrize("name", ["cm", "com"])
def test_logits_are_the_old_transformers_and_pefts(convert, imported, name):
    model = SpeechGPT(imported if name == "com" else convert(adapter=None))
    with torch.no_grad():
        logits = SpeechLM(backbone=str(model.engine.folder.path / "lm"))(
            torch.tensor([RECORDS[3]["ids"]])
        )[0]
    np.testing.assert_allclose(logits[0, -4:], EXPECTED[f"{name}_logits"], atol=1e-5)
    assert not np.allclose(EXPECTED["cm_logits"], EXPECTED["com_logits"], atol=1e-3)


def test_one_command_fetches_and_converts_the_release(hub, imported, tmp_path, monkeypatch):
    names = {"encoder": "hubert_base.pt", "kmeans": "hubert_base_km.bin"}
    names["vocoder"] = "vocoder/g_00500000"
    for name in (*names.values(), "vocoder/config.json"):
        hub.files[name] = (RELEASED / name).read_bytes()
    for part, name in names.items():
        monkeypatch.setitem(sources.RELEASE, part, f"{hub.url}/files/{name}")
    for part, name in (("lm", "cm"), ("adapter", "com")):
        hub.add_folder(sources.RELEASE[part], RELEASED / name)
        hub.repos[sources.RELEASE[part]]["training_args.bin"] = b"a pickle"
    monkeypatch.setattr(sources, "RELEASED_LAYER", 2)
    main(["import", "-o", str(tmp_path / "out")])
    assert not [line for line in hub.asked if "training_args" in line]

    question = EXPECTED["audio"][:4000], 16000
    fetched, local = (
        SpeechGPT(folder).chat(audio=question, max_text_tokens=3, max_length=280, seed=0)
        for folder in (tmp_path / "out", imported)
    )
    assert (fetched.transcript, fetched.text) == (local.transcript, local.text)
    assert np.array_equal(fetched.audio, local.audio)
    for path in filter(lambda path: path.is_file(), imported.rglob("*")):
        assert path.suffix in (".json", ".yaml", ".safetensors")
        assert str(RELEASED).encode() not in path.read_bytes()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w')",)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_runs_no_code(tmp_path, zipped):
    content = {"weight": torch.ones(2), "trap": Trap(tmp_path / "sprung")}
    torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert read_checkpoint(tmp_path / "a.pt")["weight"].tolist() == [1, 1]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("dtype, order", [("f4", "C"), ("f8", "F"), (">f4", "C")])
def test_todays_joblib_files_open_and_run_no_code(tmp_path, dtype, order):
    kmeans = KMeans(3, random_state=0).fit(np.random.default_rng(0).normal(size=(9, 4)))
    centers = vars(kmeans).pop("cluster_centers_")
    kmeans.names, kmeans.trap = np.array([Trap(tmp_path / "sprung")]), Trap(tmp_path / "sprung")
    kmeans.cluster_centers_ = np.array(centers, dtype, order=order)
    joblib.dump(kmeans, tmp_path / "km.bin")
    assert np.array_equal(read_centroids(tmp_path / "km.bin"), centers.astype("f4"))
    assert not (tmp_path / "sprung").exists()


def damage(path, change):
    if isinstance(change, dict):
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    elif change is None:
        path.unlink()
    else:
        path.write_bytes(change(path.read_bytes()))


def halved(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("hubert_base.pt", halved, "damaged, or not a PyTorch checkpoint"),
        ("hubert_base.pt", lambda _: b"<html>", "damaged, or not a PyTorch checkpoint"),
        ("hubert_base.pt", lambda _: (RELEASED / "vocoder/g_00500000").read_bytes(), "not a pre-"),
        ("hubert_base_km.bin", halved, "damaged"),
        ("hubert_base_km.bin", lambda _: pickle.dumps([1]), "not an uncompressed joblib"),
        ("vocoder/config.json", None, "config.json: no such file"),
        ("vocoder/config.json", {"dur_predictor_params": None}, "no duration predictor"),
        ("vocoder/config.json", {"sampling_rate": 22050}, "16 kHz"),
        ("vocoder/config.json", {"upsample_initial_channel": 64}, "doesn't fit"),
        ("cm/added_tokens.json", None, "not a checkpoint of SpeechGPT's"),
        ("cm/added_tokens.json", {"<3>": 485, "<4>": 484}, "must be <0>, <1>"),
        ("cm/config.json", {"num_hidden_layers": 3}, "weights are missing"),
        ("cm/config.json", {"num_hidden_layers": 1}, "the adapter.*is for another model"),
        ("cm/pytorch_model-00002-of-00002.bin", halved, "damaged"),
        ("com/adapter_config.json", {"peft_type": "IA3"}, "not a plain LoRA"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_left(tmp_path, capsys, name, change, cause):
    files = shutil.copytree(RELEASED, tmp_path / "files")
    damage(files / name, change)
    assert re.search(cause, last_error(capsys, main, import_options(tmp_path / "out", files)))
    assert not list(tmp_path.glob("*out"))


def test_mistaken_options(convert, imported, recipe, tmp_path, capsys):
    assert "--adapter has no use" in last_error(capsys, convert, "--parts", "units", "vocoder")
    alone = ["import", "-o", str(tmp_path / "out"), "--base", str(recipe.exp / "model")]
    for option, name in (("--vocoder", "vocoder"), ("--lm", "cm")):
        message = last_error(capsys, main, [*alone, option, str(RELEASED / name)])
        assert "has 12 units, and the codebook 10" in message
    assert "exists: give a new folder" in last_error(capsys, main, import_options(imported))
