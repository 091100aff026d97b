"""The Python API, on a model that has learned the tone corpus."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from conftest import ANSWERS, PHRASES
from dummies import noise, say
from safetensors.torch import load_file, save_file

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.engine.synthesis import tts_requests
from espnet_speechgpt.settings import read_yaml, write_yaml

PAUSE = np.zeros(8000, "f4")


def heard(text):
    return say(text), 16000


@pytest.fixture
def folder(recipe, tmp_path):
    return shutil.copytree(recipe.exp / "model", tmp_path / "model")


@pytest.mark.parametrize("reply", ["speech", "text"])
def test_all_four_formats(model, reply):
    for question, answer in ANSWERS.items():
        spoken, typed = (
            model.chat(audio=heard(question), reply=reply),
            model.chat(question, reply=reply),
        )
        assert (spoken.transcript, spoken.text, spoken.finish_reason) == (question, answer, "stop")
        assert (typed.transcript, typed.text, typed.finish_reason) == (None, answer, "stop")
        for made in (spoken, typed):
            assert made.audio is None if reply == "text" else len(made.audio) >= 320


def test_it_still_transcribes_after_stage_3(model):
    """The released model answers what it should transcribe."""
    assert [model.transcribe(heard(text), temperature=9).text for text in PHRASES] == PHRASES


def test_a_typed_instruction_about_audio(model):
    assert model.chat("Type it.", heard("red"), reply="text").text == "red"
    spoken = model.chat("Type it.", heard("red"))
    assert spoken.text == "red"
    assert np.array_equal(spoken.audio, model.synthesize("red").audio)


def test_long_recordings_go_in_pieces(model):
    recording = np.concatenate([part for text in PHRASES for part in (say(text), PAUSE)])
    reply = model.transcribe((recording, 16000))
    assert (reply.text, reply.finish_reason) == (" ".join(PHRASES), "stop")
    assert model.chat(audio=(recording[:30000], 16000), reply="text").transcript == "red green blue"


def test_long_texts_go_in_pieces(model):
    texts = ["red blue", "black green"] * 10
    parts = [model.synthesize(text).audio for text in texts[:2]] * 10
    assert np.array_equal(model.synthesize("\n".join(texts)).audio, np.concatenate(parts))


@pytest.mark.parametrize(
    "sound", [PAUSE, noise(8000), noise(99000) / 30], ids=["none", "loud", "long"]
)
def test_noise_has_no_transcript_and_gets_no_answer(model, sound):
    assert model.transcribe((sound, 16000)).text == ""
    assert model.chat("Type it.", (sound, 16000)).audio.tolist() == [0] * 1600
    conversation = model.conversation()
    reply = conversation.chat(audio=(sound, 16000))
    assert (reply.transcript, reply.text, reply.finish_reason) == ("", "", "stop")
    assert (reply.audio.tolist(), conversation.turns) == ([0] * 1600, [])


def test_a_limit_is_reported(model):
    reply = model.chat("red", max_text_tokens=1)
    assert (reply.text, reply.finish_reason) == ("green", "length")
    assert len(reply.audio) > 0


def test_a_seed_fixes_the_reply(model):
    hot = {"temperature": 50, "top_p": 1}
    first, again, other = (model.synthesize("red", seed=s, **hot).audio for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert len({model.synthesize("red", **hot).audio.tobytes() for _ in range(9)}) > 1


@pytest.mark.parametrize("tiny", ["temperature", "top_p"])
def test_a_tiny_setting_is_greedy(model, tiny):
    assert model.chat("red", **{tiny: 1e-300}).text == ANSWERS["red"]


def test_a_continuation_starts_with_the_recording(model):
    alone, longer = model.resynthesize(heard("red")), model.continue_speech(heard("red"))
    assert len(longer.audio) >= len(alone.audio) + 15 * 320


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({}, "give text, audio or both"),
        ({"text": " "}, "empty"),
        ({"text": "a" * 100_001}, "the limit is"),
        ({"text": "caf\udce9"}, "not valid UTF-8"),
        ({"text": "red " * 3000}, "no room for a reply"),
        ({"text": "red", "reply": "song"}, "'speech' or 'text'"),
        ({"text": "red", "voice": "eve"}, "the voices are ann, bob"),
        ({"text": "red", "ctc_weight": 0.5}, "no CTC side loss"),
        ({"text": "red", "top_p": 2}, "top_p"),
        ({"text": "red", "temprature": 1}, "temprature: no such setting"),
    ],
)
def test_mistakes_are_named(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        model.chat(**arguments)


def test_a_moved_model_needs_nothing_else(recipe, model, tmp_path):
    """The zip, in a new process, with no cache or network, and without ESPnet's slow tasks."""
    shutil.copy(recipe.exp / "model.zip", tmp_path)
    soundfile.write(tmp_path / "question.wav", say("red"), 16000, "FLOAT")
    script = (
        "import sys, numpy; from espnet_speechgpt import SpeechGPT;"
        "model = SpeechGPT.from_pretrained('model.zip', precision='float32', device='cpu');"
        "reply = model.chat(audio='question.wav');"
        "numpy.save('reply', reply.audio); assert 'espnet2.tasks.abs_task' not in sys.modules"
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | offline, check=True
    )
    assert np.load(tmp_path / "reply.npy") == pytest.approx(model.chat(audio=heard("red")).audio)
    for path in filter(lambda path: path.is_file(), (recipe.exp / "model").rglob("*")):
        assert path.suffix in (".json", ".yaml", ".safetensors")
        assert str(tmp_path.parent).encode() not in path.read_bytes()


def test_parts_from_another_codebook_are_refused(folder):
    config = folder / "vocoder/config.yaml"
    write_yaml(config, read_yaml(config) | {"codebook": "other"})
    with pytest.raises(ValueError, match=r"different codebooks.*the vocoder has other"):
        SpeechGPT(folder)


@pytest.mark.parametrize("name", ["lm/model.safetensors", "vocoder/generator.safetensors"])
def test_missing_or_damaged_weights_are_errors(folder, name):
    (folder / name).with_name("checksums.json").unlink()
    save_file(dict(list(load_file(folder / name).items())[:-1]), folder / name)
    with pytest.raises(ValueError, match=r"1 weights|lacks the weight"):
        SpeechGPT(folder).chat("red")
    (folder / name).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        SpeechGPT(folder).chat("red")


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"format_version": 3}, "format version 3"),
        ({"piece_seconds": -1}, r"model\.json: piece_seconds"),
        ({"instructions": {}}, "one for asr"),
        ({"voices": ["eve"]}, "no speaker 'eve'"),
        ({"tasks": ["asr"]}, "not trained for text_to"),
    ],
)
def test_what_the_manifest_rules_out(folder, change, cause):
    manifest = folder / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        SpeechGPT(folder).chat("red")


def test_one_changed_bit_in_any_weights_stops_the_opening(folder, monkeypatch):
    monkeypatch.setattr("espnet_speechgpt.artefacts.fingerprint.SMALL_FILE", 0)  # as if large
    paths = list(folder.rglob("*.safetensors"))
    assert len(paths) == 5
    for path in paths:
        SpeechGPT(folder)
        whole, status = path.read_bytes(), path.stat()
        path.write_bytes(whole[:-3] + bytes([whole[-3] ^ 1]) + whole[-2:])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        with pytest.raises(ValueError, match="is damaged"):
            SpeechGPT(folder)
        path.write_bytes(whole)


def test_weights_that_were_checked_are_not_read_again(folder, monkeypatch):
    monkeypatch.setattr("espnet_speechgpt.artefacts.fingerprint.SMALL_FILE", 0)
    SpeechGPT(folder)
    monkeypatch.delattr("hashlib.file_digest")
    assert SpeechGPT(folder).transcribe(heard("red")).text == "red"


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("lm/config.json", {"num_hidden_layers": 1}, "states 1 layers, and the weights have 2"),
        ("codebook/encoder/config.json", {"num_hidden_layers": 0}, "states 0 layers"),
        ("codebook/encoder/config.json", {"intermediate_size": 8}, "don't fit its config"),
        ("lm/vocabulary.json", {"markers": 5}, r"vocabulary\.json: markers"),
        ("codebook/codebook.json", {"layer": None}, r"codebook\.json: layer"),
    ],
)
def test_a_config_that_does_not_fit_is_named(folder, name, change, cause):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        SpeechGPT(folder).transcribe(heard("red"))


@pytest.mark.parametrize("plain", [False, True])
def test_a_weight_that_the_lm_would_not_use_is_an_error(folder, monkeypatch, plain):
    monkeypatch.setattr("espnet_speechgpt.backends.cpu.can_run", lambda config: not plain)
    (folder / "lm/checksums.json").unlink()
    spare = {"model.layers.0.self_attn.q_norm.weight": torch.ones(12)}
    save_file(load_file(folder / "lm/model.safetensors") | spare, folder / "lm/model.safetensors")
    with pytest.raises(ValueError, match=r"fit its config.*q_norm|q_norm.*fit its config"):
        SpeechGPT(folder).chat("red")


@pytest.mark.parametrize("name", ["lm/config.yaml", "lm/template.yaml", "vocoder/config.yaml"])
def test_an_empty_config_is_named(folder, name):
    (folder / name).write_text("")
    with pytest.raises(ValueError, match=f"{name}: .*Field required"):
        SpeechGPT(folder).chat("red")


def test_synthesis_is_given_numbers_in_words(folder):
    manifest = json.loads((folder / "model.json").read_text()) | {"piece_characters": 30}
    manifest |= {"normalize_text": True, "normalizer": {"language": "en"}}
    (folder / "model.json").write_text(json.dumps(manifest))
    requests = tts_requests(SpeechGPT(folder).engine, "Up 3.5% at AT&T. It is -5!", "Say this.")
    pieces = [request.prompt[1].content for request in requests]
    assert " ".join(pieces) == "up three point five percent at at and t it is minus five"
    assert max(map(len, pieces)) <= 30
