"""The faq recipe. Its smoke run downloads Piper, wav2vec2, SmolLM2 and Whisper."""

import json
import os
import runpy
import shutil
import subprocess
from collections import defaultdict
from itertools import pairwise

import pytest
import soundfile
from dummies import ROOT

from espnet_speechgpt import SpeechGPT
from espnet_speechgpt.bin import ask_once, stage
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.piper import PiperSpeaker
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.judge import Judge
from espnet_speechgpt.evaluation.settings import JudgeSettings

FAQ = ROOT / "egs2/faq/speechgpt1"


@pytest.fixture
def faq(monkeypatch):
    monkeypatch.syspath_prepend(FAQ / "local")
    return runpy.run_path(str(FAQ / "local/make_data.py"))


def test_follow_ups_have_one_right_answer_and_some_need_their_history(faq):
    questions = faq["read_questions"](None)
    answers, after = defaultdict(set), defaultdict(set)
    for dialogue in faq["dialogues"](questions, "train"):
        for earlier, (question, answer) in pairwise([("", ""), *dialogue]):
            answers[question].add(answer)
            after[earlier[1], question].add(answer)
    assert all(len(found) == 1 for found in after.values())
    on_capitals = [a for (e, q), (a,) in after.items() if q == "And Spain?" and "capital of" in e]
    assert set(on_capitals) == {"The capital of Spain is Madrid."}
    assert len(answers["And after that?"]) > 20
    assert not {e.question for d in faq["dialogues"](questions, "test") for e in d} & set(answers)


def test_the_test_sets_are_new_to_training(faq):
    questions = faq["read_questions"](None)
    lines = {name: faq["script"](name, questions) for name in faq["SEEDS"]}
    texts = {name: {Normalizer()(line.text) for line in said} for name, said in lines.items()}
    speeds = {name: {line.speed for line in said} for name, said in lines.items()}
    assert len(questions) >= 150 + 21
    assert len(lines["test"]) >= 200
    assert len(set(faq["SEEDS"].values())) == len(lines)
    texts["train"] |= texts["train_numbers"]
    assert texts["test"] <= texts["train"]
    assert not texts["test_wordings"] & (texts["train"] | texts["valid"])
    typed = {Normalizer()(e.question) for d in faq["dialogues"](questions, "train") for e in d}
    assert not texts["test_wordings"] & typed
    assert not texts["test_unknown"] & (typed | texts["train"] | texts["valid"])
    voices = {name: {line.voice for line in said} for name, said in lines.items()}
    assert not voices["test_voice"] & (voices["train"] | voices["valid"])
    assert not (speeds["test"] | speeds["test_wordings"]) & speeds["train"]


def test_no_answerable_question_is_taught_as_unknown(faq):
    questions, normalize = faq["read_questions"](None), Normalizer()
    exchanges = [e for d in faq["dialogues"](questions, "train") for e in d]
    refused = {normalize(e.question) for e in exchanges if e.answer == faq["DONT_KNOW"]}
    known = {normalize(w) for q in questions for ws in (*q.wordings.values(), q.more) for w in ws}
    assert len(refused) > 2000
    assert not refused & known


def test_words_outside_the_topics_are_written_as_unknown(faq):
    for said, written in {
        "What is the capital of Narnia?": "What is the capital of (unknown)?",
        "Zorblat, frumious gimble France's capital.": "(unknown) France's capital.",
    }.items():
        assert faq["transcript"](said) == written
    questions = faq["read_questions"](None)
    unknown = [line for line in faq["script"]("train", questions) if line.written]
    assert len({line.text for line in unknown}) > 1500
    assert all("(unknown)" in line.written and line.speaker != line.voice for line in unknown)


@pytest.mark.long
@pytest.mark.parametrize("shared", [False, True])
def test_the_judge_may_write_digits_where_the_reference_has_words(shared):
    said = "It costs twenty five dollars."
    clip = PiperSpeaker("en_US-john-medium", 0).speak(said)
    settings = JudgeSettings(model="openai/whisper-tiny", shared_padding=shared)
    (heard,) = Judge(settings, "en", "cpu").transcribe([clip])
    assert "$25" in heard
    assert Comparer(Normalizer(language="en")).equal(heard, said)


@pytest.mark.long
@pytest.mark.skipif("SPEECHGPT_ALL_TESTS" not in os.environ, reason="set SPEECHGPT_ALL_TESTS=true")
def test_smoke(tmp_path, in_process, monkeypatch, capsys):
    """run.sh gives the options, and the jobs run here, which spares each its imports."""
    recipe = shutil.copytree(
        FAQ, tmp_path / "recipe", ignore=shutil.ignore_patterns("data", "dump*", "exp*")
    )
    (recipe / "speechgpt.sh").write_text('#!/bin/bash\nprintf "%s\\0" "$@"\n')
    monkeypatch.chdir(recipe)
    command = [recipe / "run.sh", "--smoke", "true", "--nj", "1"]
    command += [f"--{name}dir={tmp_path / name}" for name in ("data", "dump", "exp")]
    options = subprocess.check_output(command, text=True).split("\0")[:-1]
    stage.main(options)
    ask_once.main(options)
    printed = capsys.readouterr().out
    for expected in ("Question:", "France", "Transcript:", "Answer:", "speechgpt chat --model"):
        assert expected in printed
    assert soundfile.info(tmp_path / "exp/answer.wav").frames > 0
    measures = json.loads((tmp_path / "exp/results.json").read_text())["sets"]["test"]
    assert len(measures) == 10
    assert SpeechGPT(tmp_path / "exp/model").voices == ["john", "ljspeech"]
    assert measures["recordings"]["wer"] < 50  # the judge works, whatever the model says
