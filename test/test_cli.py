import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from conftest import ANSWERS
from dummies import say

from espnet_speechgpt.bin.interactive import as_path
from espnet_speechgpt.bin.speechgpt import main


@pytest.fixture
def speechgpt(recipe, tmp_path, monkeypatch, capsys):
    """Run a command with --json; return its exit status, objects and stderr."""
    monkeypatch.chdir(tmp_path)
    for word in ("red", "blue"):
        soundfile.write(f"{word}.wav", say(word), 16000)

    def run(command, *words):
        status = 0
        try:
            main([command, "--json", "--model", str(recipe.exp / "model"), *words])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, list(map(json.loads, out.splitlines())), err

    return run


def test_chat_never_overwrites_an_earlier_reply(speechgpt):
    for name in ("reply.wav", "reply-2.wav"):
        expected = {
            "transcript": "red",
            "text": ANSWERS["red"],
            "audio": name,
            "finish_reason": "stop",
        }
        assert speechgpt("chat", "--audio", "red.wav")[:2] == (0, [expected])
        assert soundfile.info(name).samplerate == 16000


def test_interactive_chat_survives_a_mistyped_path(speechgpt, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("red\n\nrde.wav\n'blue.wav'\n"))
    status, replies, err = speechgpt("chat", "--reply", "text")
    assert status == 0
    assert [(r["text"], r["audio"]) for r in replies] == [
        (ANSWERS[w], None) for w in ("red", "blue")
    ]
    assert "error: rde.wav: No such file" in err


@pytest.mark.parametrize(
    "line, path",
    [
        *(
            (name, name)
            for name in ("q.wv", "a/q", "./q", "/tmp/my q", "my q.wva", "q.wav.", "notes.txt")
        ),
        ("C:\\q\\it's.WAV", "C:\\q\\it's.WAV"),
        *((line, "/a b.wav") for line in ("'/a b.wav'", "/a\\ b.wav", "file:///a%20b.wav")),
        *((line, None) for line in ("Hello.", "3.14", "1/2", "and/or?", "Is it a .wav", "'tis so")),
        *(
            (line, None)
            for line in (
                "What is node.js",
                "Add 1/2 and 1/4.",
                "U.S.",
                "你/我" * 9999 + "？",
                "",
                "hello",
            )
        ),
    ],
)
def test_a_line_is_a_path_or_a_question(line, path):
    assert as_path(line) == (path and Path(path))


def test_a_bad_file_fails_the_command_but_not_the_other_files(speechgpt):
    status, results, err = speechgpt("transcribe", "red.wav", "gone.wav", "blue.wav")
    assert results == [
        {"path": f"{w}.wav", "text": w, "finish_reason": "stop"} for w in ("red", "blue")
    ]
    assert status == 1
    assert "gone.wav" in err


def test_units(speechgpt, model):
    assert speechgpt("units", "red.wav")[1] == [
        {"path": "red.wav", **model.units("red.wav")._asdict()}
    ]


@pytest.mark.parametrize(
    "words", [("synthesize", "red"), ("resynthesize", "red.wav"), ("continue", "red.wav")]
)
def test_commands_that_write_audio(speechgpt, words):
    status, (result,), _ = speechgpt(*words, "-o", "new/out.wav", "--voice", "bob", "--seed", "3")
    assert (status, result["audio"]) == (0, "new/out.wav")
    assert soundfile.info("new/out.wav").frames >= 320


@pytest.mark.parametrize(
    "words, cause",
    [
        (["synthesize", "red"], "required: -o"),
        (["synthesize", "red", "-o", "a.txt"], ".wav or .flac or .mp3"),
        (["resynthesize", "red.wav", "-o", "./red.wav"], "is the input too"),
        (["chat", "--text", "red", "--voice", "eve"], "ann, bob"),
        (["chat", "--text", "red", "--device", "gpu"], "unknown device"),
        (["chat", "--text", "red", "--model", "gone"], "no such model"),
        (["chat", "--text", "red", "--model", "."], "no model.json"),
        (["chat", "--text", "red", "--model", "red.wav"], "not a model zip"),
    ],
)
def test_a_mistake_gives_one_line(speechgpt, words, cause):
    status, results, err = speechgpt(*words)
    assert status != 0
    assert results == []
    assert len(err.splitlines()) == 1
    assert cause in err
    assert sorted(path.name for path in Path().glob("*.*")) == ["blue.wav", "red.wav"]


def test_help_and_planning_import_no_torch():
    script = "import sys, espnet_speechgpt.bin.speechgpt, espnet_speechgpt.bin.stage;"
    subprocess.run([sys.executable, "-c", script + "assert 'torch' not in sys.modules"], check=True)
