import random

import numpy as np
import pytest
from dummies import noise

from espnet_speechgpt.corpus.pauses import long_pieces, split_audio, trim_pauses
from espnet_speechgpt.prompt.pieces import (
    MAX_CLAUSE_CHARACTERS,
    join_clauses,
    split_clauses,
    split_text,
)


@pytest.mark.parametrize("seed", range(40))
def test_audio_pieces_fit_and_lose_nothing(seed):
    rng = random.Random(seed)
    parts = [noise(rng.randint(400, 40000), n) * rng.choice([0, 0.01, 1]) for n in range(8)]
    samples, seconds = np.concatenate(parts), rng.uniform(0.3, 6)
    pieces = split_audio(samples, seconds)
    assert np.array_equal(np.concatenate(pieces), samples)
    assert all(400 <= len(piece) <= seconds * 16000 + 160 for piece in pieces)
    joined = list(long_pieces(samples, seconds + 0.1))
    assert np.array_equal(np.concatenate(joined), samples)
    assert all(400 <= len(piece) <= (seconds + 0.1) * 16000 for piece in joined)


@pytest.mark.parametrize("seed", range(20))
def test_trimming_takes_only_the_pauses_at_the_ends(seed):
    rng = random.Random(seed)
    speech = np.concatenate([noise(9000), np.zeros(9000, "f4"), noise(rng.randint(400, 9000)) / 9])
    before, after = (noise(rng.choice([0, 99, 48000]), n) * rng.choice([0, 0.01]) for n in (1, 2))
    trimmed = trim_pauses(np.concatenate([before, speech, after]))
    assert speech.tobytes() in trimmed.tobytes()
    assert len(trimmed) <= len(speech) + 0.32 * 16000
    for whole in (speech, speech[:400], np.zeros(9000, "f4")):
        assert np.array_equal(trim_pauses(whole), whole)


def test_audio_is_cut_in_the_pauses():
    pause = np.zeros(8000, "f4")
    pieces = split_audio(
        np.concatenate([noise(8000), pause, noise(9000), pause, noise(30000)]), 2.5
    )
    assert [np.count_nonzero(piece) for piece in pieces] == [8000, 9000, 30000]


@pytest.mark.parametrize("seed", range(40))
def test_text_pieces_fit_and_lose_nothing(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word", " ", " ", ". ", ", ", "\n", "好", "。", "x" * 30], k=60))
    most = rng.randint(1, 50)
    pieces = split_text(text, most)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= most for piece in pieces)


@pytest.mark.parametrize(
    "text, pieces",
    [
        ("Yes. No.", ["Yes. No."]),
        ("Yes. It is 3.5 now! Go.", ["Yes.", "It is 3.5 now!", "Go."]),
        ("one, two, three four five six", ["one, two,", "three four five", "six"]),
        (
            "今天天气很好，我们去公园。你也一起来吗？",
            ["今天天气很好，我们去公园。", "你也一起来吗？"],
        ),
    ],
)
def test_text_is_cut_where_a_reader_pauses(text, pieces):
    assert split_text(text, 15) == pieces


@pytest.mark.parametrize(
    "clauses",
    [
        ["Hello, ask me a question."],
        ["It is red,", "green, and blue.", 'He said "so it is."', "Is it?"],
        ["I met Dr. Lee in the U.S. Army at 3:30.", "It cost 1,000.50 dollars."],
        ["今天天气很好，", "我们去公园。"],
        ["यह घर है।", "वह पेड़ है।"],
    ],
)
def test_clauses(clauses):
    assert split_clauses(join_clauses(clauses)) == clauses
    assert ("， " not in join_clauses(clauses)) and (",g" not in join_clauses(clauses))


@pytest.mark.parametrize("seed", range(40))
def test_clauses_are_short_and_lose_nothing(seed):
    words = random.Random(seed).choices(["word"] * 30 + ["so,", "end.", "Mr.", "3.5", "-"], k=99)
    clauses = split_clauses(" ".join(words))
    assert join_clauses(clauses) == " ".join(words)
    assert max(map(len, clauses)) <= MAX_CLAUSE_CHARACTERS
