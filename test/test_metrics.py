import random

import jiwer
import pytest

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.metrics import ratio
from espnet_speechgpt.evaluation.scoring import summarize

GENERAL = Comparer(Normalizer())


def scored(reference, hypothesis, **more):
    record = {"reference": reference, "hypothesis": hypothesis, "finish_reason": "stop"}
    return summarize([record | more], GENERAL, ["wer", "cer"])


def test_error_rates_agree_with_jiwer():
    rng = random.Random(0)
    references, hypotheses = (
        [" ".join(rng.choices("abc", k=rng.randint(1, 9))) for _ in range(50)] for _ in range(2)
    )
    records = [
        {"reference": r, "hypothesis": h} for r, h in zip(references, hypotheses, strict=True)
    ]
    found = summarize(records, GENERAL, ["wer", "cer"])
    assert found["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses))
    unspaced = ([text.replace(" ", "") for text in texts] for texts in (references, hypotheses))
    assert found["cer"] == pytest.approx(100 * jiwer.cer(*unspaced))


def test_intervals_are_the_binomials_where_that_applies():
    score = ratio([(1, 1)] * 120 + [(0, 1)] * 280)
    receptive_field = 1.96 * (0.3 * 0.7 / 400) ** 0.5
    assert score == pytest.approx((0.3, 0.3 - receptive_field, 0.3 + receptive_field), abs=0.005)


def test_an_interval_draws_utterances_not_words():
    assert ratio([(50, 50), (0, 50)]) == (0.5, 0, 1)


@pytest.mark.parametrize(
    "reply, answer, right",
    [
        ("It is Paris, of course.", "paris", 100),
        ("In Norway.", "No", 0),
        ("The Pacific Ocean", "Pacific ocean.", 100),
        ("首都是北京。", "北京", 100),
        ("Anything.", "?", 0),
    ],
)
def test_a_benchmarks_answer_must_be_in_the_reply_as_whole_words(reply, answer, right):
    assert summarize([{"hypothesis": reply, "contains": answer}], GENERAL, [])["accuracy"] == right


def test_a_tied_pair_counts_half():
    records = [{"margin": margin} for margin in (2.0, 0.1, 0.0, -1.0)]
    assert summarize(records, GENERAL, [])["accuracy"] == 62.5


@pytest.mark.parametrize(
    "reference, hypothesis, metric, rate",
    [
        ("a b", None, "wer", 100),
        ("It's Paris, France.", "it’s paris-france", "wer", 0),
        ("किताब पढ़ो।", "कताब पढ़ो", "wer", 50),  # a vowel sign is part of the word
        ("今天天气好。", "今天 天汽好", "cer", 20),
        ("", "a", "wer", None),
    ],
)
def test_error_rates(reference, hypothesis, metric, rate):
    assert scored(reference, hypothesis)[metric] == rate


def test_an_answer_is_right_when_its_normalised_text_is_expected():
    assert scored("", "", text="it is  paris", answers=["It is Paris."])["accuracy"] == 100
    assert scored("", "", text="It is Paris or Rome.", answers=["It is Paris."])["accuracy"] == 0
