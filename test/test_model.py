"""The Python API, on a model that has learned the tone corpus."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from conftest import ANSWERS, PHRASES
from dummies import say
from safetensors.torch import load_file, save_file

from espnet_speechgpt import SpeechGPT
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
    assert reply.finish_reason == "stop"
    assert len(reply.text.split()) >= len(PHRASES)  # no one piece gives more than two words
    assert model.chat(audio=(recording[:30000], 16000), reply="text").transcript


def test_long_texts_go_in_pieces(model):
    texts = ["red blue", "black green"] * 10
    parts = [model.synthesize(text).audio for text in texts[:2]] * 10
    assert np.array_equal(model.synthesize("\n".join(texts)).audio, np.concatenate(parts))


def test_silence(model):
    assert model.transcribe((PAUSE, 16000)).text == ""
    assert model.chat("Type it.", (PAUSE, 16000)).audio.tolist() == [0] * 1600
    reply = model.chat(audio=(PAUSE[:4000], 16000))
    assert isinstance(reply.text, str)
    assert len(reply.audio) > 0


def test_a_limit_is_reported(model):
    reply = model.chat("red", max_text_tokens=1)
    assert (reply.text, reply.finish_reason) == ("green", "length")
    assert len(reply.audio) > 0


def test_a_seed_fixes_the_reply(model):
    hot = {"temperature": 50, "top_p": 1}
    first, again, other = (model.synthesize("red", seed=s, **hot).audio for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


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
    save_file(dict(list(load_file(folder / name).items())[:-1]), folder / name)
    with pytest.raises(ValueError, match=r"1 weights|lacks the weight"):
        SpeechGPT(folder).chat("red")
    (folder / name).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        SpeechGPT(folder).chat("red")


@pytest.mark.parametrize(
    "change, cause",
    [({"format_version": 2}, "format version 2"), ({"tasks": ["asr"]}, "not trained for text_to")],
)
def test_what_the_manifest_rules_out(folder, change, cause):
    manifest = folder / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        SpeechGPT(folder).chat("red")
