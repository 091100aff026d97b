"""Normalising text, spelling its numbers, and comparing two texts."""

import random

import pytest
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
from unicode_rbnf import RbnfEngine

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.numbers import spell_numbers
from espnet_speechgpt.corpus.words import count_words, split_words
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.scoring import summarize


def comparer(language):
    return Comparer(Normalizer(language=language))


@pytest.mark.parametrize(
    "language, text, normalized",
    [
        (None, "It is -5, or −5.", "it is -5 or -5"),
        (None, "Up 3.5% at AT&T.", "up 3.5% at at&t"),
        (None, "B-52, 10-15 - at 3:30; 1,000.", "b 52 10 15 at 3:30 1,000"),
        (None, "10² and 1½", "10^2 and 1 1⁄2"),
        (None, "Col·lecció, coŀlegi · tres", "col·lecció col·legi tres"),
        (None, "İstanbul", "istanbul"),
        ("tr", "İSTANBUL ILIK", "istanbul ılık"),
    ],
)
def test_the_normaliser_keeps_the_meaning(language, text, normalized):
    assert Normalizer(language=language)(text) == normalized


@pytest.mark.parametrize(
    "language, text, said",
    [
        ("en", "Up 3.5% at AT&T.", "Up three point five percent at AT and T."),
        ("en-GB", "It is -5 °C.", "It is minus five degrees Celsius."),
        ("English", "$5.50, $1, £0.01", "five dollars and fifty cents, one dollar, one penny"),
        ("en", "$3.5 million", "three point five million dollars"),
        ("en", "3:30, 3:05, 3:00, 3:00 pm", "three thirty, three oh five, three o'clock, three pm"),
        ("en", "the 21st of May 1984", "the twenty-first of May nineteen eighty-four"),
        (
            "en",
            "1,984 in the 1980s",
            "one thousand nine hundred eighty-four in the nineteen eighties",
        ),
        ("en", "007, 0.05, mp3", "zero zero seven, zero point zero five, mp three"),
        ("en", "2 + 2 = 4, 1½, 3/4", "two plus two equals four, one and one half, three quarters"),
        ("en", "1,2 and B-52", "one,two and B-fifty-two"),
        ("de", "3,5 % um 15:30 Uhr", "drei Komma fünf Prozent um fünfzehn Uhr dreißig"),
        ("de", "1.000,50 €", "eintausend Euro fünfzig"),
        ("fr", "1 000 à 15:00", "mille à quinze heures"),
        ("tr", "%3,05", "yüzde üç virgül sıfır beş"),
        ("hi", "१२", "बारह"),
        ("zh", "涨了3.5%", "涨了百分之三点五"),
        (None, "5 €", "5 €"),
        ("xx", "5 €", "5 €"),
    ],
)
def test_numbers_are_read_in_the_language(language, text, said):
    assert Normalizer(language=language).to_read(text, normalized=False) == said


def test_no_digit_is_left_and_no_word_is_lost():
    rng = random.Random(0)
    parts = [*"0123456789" * 2, *".,:-/ $%€°", " word ", "9" * 20, "th", "٣"]
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=rng.randint(1, 12)))
        said = spell_numbers(text, rng.choice(["en", "en", "de", "fr", "ru", "zh", "hi"]))
        assert not any(map(str.isdigit, said)), text
        assert said.count("word") == text.count("word")


def test_every_language_with_rules_reads_a_plain_number():
    for language in RbnfEngine.get_supported_languages():
        assert "21" not in spell_numbers("21 and -21, $21.21 at 21:21", language), language


@pytest.mark.parametrize("language", [None, "en", "de"])
@pytest.mark.parametrize(
    "text, answer, held",
    [
        ("It is -5.", "5", False),
        ("It is 5.", "-5", False),
        ("3.5 metres", "5", False),
        ("3.5 metres", "3", False),
        ("It is 25.", "5", False),
        ("It is 3.5 metres.", "3.5", True),
        ("It is -5.", "-5", True),
        ("The capital (Paris).", "Paris", True),
        ("答案是 5。", "5", True),
    ],
)
def test_an_answer_is_held_only_as_a_whole_number(language, text, answer, held):
    assert comparer(language).holds(text, answer) == held
    assert not comparer(language).equal("It is 5", "It is -5")


@pytest.mark.parametrize(
    "language, digits, words",
    [("en", "It is 21.", "it is twenty-one"), ("de", "5 %", "fünf Prozent")],
)
def test_digits_and_words_score_alike(language, digits, words):
    records = [
        {"reference": words, "hypothesis": digits},
        {"reference": digits, "hypothesis": words},
    ]
    assert summarize(records, comparer(language), ["wer"])["wer"] == 0
    assert comparer(language).holds(digits, words) or comparer(language).equal(digits, words)
    assert comparer(language).holds(words, digits)


def test_english_is_scored_as_whisper_scores_it():
    standard = EnglishTextNormalizer({"colour": "color"})
    for text in (
        "Mr. Lee's colour, um, isn't $20 million (really).",
        "R U B O U T, enter two nine eight one",
        "She'd been 2nd in 1,984 cafés; that's 3.5%.",
    ):
        assert comparer("en").normalize(text) == " ".join(standard(text).split())


def test_a_script_without_spaces_has_many_words():
    thai = "วันนี้อากาศดีมาก"  # five words
    assert count_words(thai) == 4
    assert count_words(thai * 20) == 80
    assert split_words("ดีมาก ok 好") == ["ดี", "ม", "า", "ก", "ok", "好"]
