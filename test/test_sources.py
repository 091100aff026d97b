"""Stage 7's sources: several corpora, units from files, and each means of speaking dialogues."""

import json
import shlex
import shutil
import sys
from collections import Counter

import corpora
import numpy as np
import pytest
from conftest import ANSWERS, PHRASES, TEXT2UNIT, last_error
from dummies import say, write_corpus, write_dialogues
from safetensors.numpy import load_file

from espnet_speechgpt.instruct.spoken import read_spoken
from espnet_speechgpt.settings import read_yaml, write_yaml

pytestmark = pytest.mark.usefixtures("in_process")

# Says colours as tones. Any other text makes it go on and on, say nothing, or fail.
TTS = """
import sys, numpy, soundfile, io
text = sys.stdin.read().strip()
words = ["red", "green", "blue", "black"]
def tone(word, n):
    return 0.3 * numpy.sin(2 * numpy.pi * (400 + 700 * words.index(word)) * numpy.arange(n) / 16000)
if text == "fail":
    sys.exit("no licence")
if text.split()[0] in words:
    samples = numpy.concatenate([tone(word, 3200) for word in text.split()])
else:
    samples = tone("red", 200000 if text == "drone" else 0)
file = io.BytesIO()
soundfile.write(file, samples, 16000, format="WAV")
sys.stdout.buffer.write(file.getvalue())
"""


def test_corpora_mix_by_weight_and_unlabelled_speech_trains_what_it_can(copy):
    write_corpus(copy.data / "small", ["black black black"] * 2)
    free = write_corpus(copy.data / "free", ["red"] * 4)
    (free / "text").unlink()
    (free / "utt2spk").write_text("".join(f"free{n} cy\n" for n in range(4)))
    copy.run("--train_set", "train:0.5 small:10 free:2", "--stop_stage", "7")

    assert len(copy.conversations("lm1-train")) == pytest.approx(80 * 0.5 + 2 * 10 + 4 * 2, abs=10)
    turns = [
        turn for c in copy.conversations("lm2-train") for turn in c if turn.task in ("asr", "tts")
    ]
    small = sum("black black black" in str(turn) for turn in turns)
    assert (small, len(turns) - small) == (3 * 2 * 10, pytest.approx(3 * 80 * 0.5, abs=10))
    vocoder = read_yaml(copy.newest("exp/vocoder-*/config.yaml"))
    assert (vocoder["voices"], vocoder["train_weights"]) == (["ann", "bob", "cy"], [0.5, 10, 2])


def test_units_from_a_file_give_the_samples_that_the_audio_gave(recipe, copy, capsys):
    given = copy.data / "given"
    given.mkdir()
    for path in (copy.one("dump/units/train-*/units"), *copy.data.glob("train/[tu]*")):
        shutil.copy(path, given)
    options = ["--train_set", "given", "--vocoder_set", "train", "--stop_stage", "7"]
    assert "a new codebook wouldn't match" in last_error(capsys, copy.run, *options)

    centroids = load_file(copy.one("exp/codebook-*/centroids.safetensors"))["centroids"]
    np.save(copy.folder / "km.npy", centroids)
    copy.run(*options, "--units_args", f"--centroids {copy.folder}/km.npy")
    assert len(list(copy.exp.glob("vocoder-*"))) == 1  # it is the same codebook
    assert copy.conversations("lm2-train") == recipe.conversations("lm2-train")

    np.save(copy.folder / "km.npy", centroids[1:])
    options += ["--units_args", f"--centroids {copy.folder}/km.npy"]
    assert "need (10, 32)" in last_error(capsys, copy.run, *options)


def test_released_files_alone_train_an_lm_and_skip_what_needs_audio(copy, caplog):
    files = corpora.speechinstruct(copy.folder / "released")
    shutil.rmtree(copy.data)
    names = ["stage1.txt", "cross_modal_instruction.jsonl", "chain_of_modality_instruction.jsonl"]
    options = ["--train_set", "", "--valid_set", "", "--expdir", copy.folder / "out"]
    for number, name in enumerate(names, 1):
        options += ["--instruct_args", f"--lm{number} speech_data=[{files / name}]"]
        options += [f"--lm{number}_args", "--max_steps 1"]
    copy.run(*options)
    assert caplog.text.count("skipped: it needs audio") == 4
    assert copy.one("out/lm3-*/model/model.safetensors")
    counts = {
        name: Counter(conversation[0].task for conversation in copy.conversations(name))
        for name in ("lm1-train", "lm2-train", "lm2-valid", "lm3-train")
    }
    assert counts["lm1-train"] == {"continuation": 119}
    assert (counts["lm2-train"], counts["lm2-valid"]) == ({"tts": 60, "asr": 59}, {"asr": 1})
    assert counts["lm3-train"]["speech_to_speech"] == 60
    assert counts["lm3-train"]["asr"] + counts["lm3-train"]["tts"] == pytest.approx(60, abs=15)


def spoken(copy):
    folder = copy.newest("dump/spoken/train-*/counts.json").parent
    return [d[0] for d in read_spoken(folder)], json.loads((folder / "counts.json").read_text())


def test_text_to_unit_speaks_dialogues_that_nobody_recorded(copy, model):
    write_yaml(copy.folder / "text2unit.yaml", TEXT2UNIT | {"max_steps": 300})
    dialogues = [*ANSWERS.items(), ("red", "blue 7"), ("red", "blue " * 35)]
    write_dialogues(copy.data / "dialogues/train.jsonl", dialogues)
    copy.run("--text2unit_config", copy.folder / "text2unit.yaml", "--stop_stage", "7", "--nj", "3")
    exchanges, counts = spoken(copy)
    assert counts == {
        "spoken": 9,
        "with characters unseen in training": 1,
        "over the word limit": 1,
    }
    recorded = {text: [] for text in PHRASES}
    for turn in (c[0] for c in copy.conversations("lm2-train") if c[0].task == "asr"):
        recorded[turn.reply[0].content].append(turn.prompt[1].content)
    for exchange in exchanges[:4]:
        ((_, takes),) = exchange.clauses
        assert takes[0] in recorded[exchange.answer]
    made = Counter(c[0].task for c in copy.conversations("lm3-train"))
    assert (made["speech_to_speech"], made["speech_to_text"]) == (8 * 4, 8 * 5)


def test_an_outside_tts_speaks_through_the_encoder(copy, model, capsys):
    (copy.folder / "tts.py").write_text(TTS)
    command = shlex.join([sys.executable, str(copy.folder / "tts.py")])
    options = [
        "--instruct_args",
        f"--speaking 'commands=[{json.dumps(command)}]'",
        "--stop_stage",
        "7",
    ]
    trap = f"$(touch {copy.folder}/made)"
    write_dialogues(copy.data / "dialogues/train.jsonl", [("red", "blue red"), ("drone", trap)])
    copy.run(*options)
    exchanges, counts = spoken(copy)
    assert counts == {"spoken": 2, "runaway": 1, "empty": 1}
    heard = model.units((np.round(say("blue red") * 32768) / 32768, 16000)).units
    assert exchanges[0].clauses == [[exchanges[0].answer, [heard]]]
    assert not (copy.folder / "made").exists()

    write_dialogues(copy.data / "dialogues/train.jsonl", [("red", "fail")])
    assert "exited with status 1: no licence" in last_error(capsys, copy.run, *options)
