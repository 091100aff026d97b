import random

import pytest

from espnet_speechgpt.prompt.pieces import (
    MAX_CLAUSE_CHARACTERS,
    join_clauses,
    settled_words,
    split_clauses,
    split_text,
)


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


@pytest.mark.parametrize("seed", range(20))
def test_settled_words_start_the_first_clause_whatever_follows(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word ", "I'm ", "a ", "$5 ", "end. ", "so, ", "it\n"], k=20))
    for end in range(1, len(text)):
        if not split_clauses(text[:end])[1:]:
            assert split_clauses(text)[0].startswith(settled_words(text[:end]))
    assert [settled_words(start) for start in ("It is $5 mil", "It is Paris")] == ["It is", "It is"]
