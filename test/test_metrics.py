import random

import jiwer
import pytest

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.evaluation.metrics import error_rate, words
from espnet_speechgpt.evaluation.scoring import summarize


def scored(reference, hypothesis, **more):
    record = {"reference": reference, "hypothesis": hypothesis, "finish_reason": "stop"}
    return summarize([record | more], Normalizer(), ["wer", "cer"])


def test_error_rates_agree_with_jiwer():
    rng = random.Random(0)
    references, hypotheses = (
        [" ".join(rng.choices("abc", k=rng.randint(1, 9))) for _ in range(50)] for _ in range(2)
    )
    expected = 100 * jiwer.wer(references, hypotheses)
    assert error_rate(references, hypotheses, words) == pytest.approx(expected)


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
