import random

import jiwer
import pytest

from espnet_speechgpt.evaluation.metrics import characters, error_rate, is_right, words


def test_error_rates_agree_with_jiwer():
    rng = random.Random(0)
    references, hypotheses = (
        [" ".join(rng.choices("abc", k=rng.randint(1, 9))) for _ in range(50)] for _ in range(2)
    )
    expected = 100 * jiwer.wer(references, hypotheses)
    assert error_rate(references, hypotheses, words) == pytest.approx(expected)


@pytest.mark.parametrize(
    "reference, hypothesis, split, rate",
    [
        ("a b", None, words, 100),
        ("It's Paris, France.", "it’s paris-france", words, 0),
        ("किताब पढ़ो।", "कताब पढ़ो", words, 50),  # a vowel sign is part of the word
        ("今天天气好。", "今天 天汽好", characters, 20),
        ("", "a", words, None),
    ],
)
def test_error_rates(reference, hypothesis, split, rate):
    assert error_rate([reference], [hypothesis], split) == rate


def test_an_answer_is_right_when_its_normalised_text_is_expected():
    assert is_right("it is  paris", ["It is Paris."])
    assert not is_right("It is Paris or Rome.", ["It is Paris."])
