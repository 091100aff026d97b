"""Settings, the launcher, and scoring."""

import random

import jiwer
import pytest

from espnet_speechgpt.cluster import local
from espnet_speechgpt.evaluation.metrics import characters, error_rate, is_right, words
from espnet_speechgpt.settings import override, read_yaml, write_yaml


def test_overrides_merge_into_a_config():
    config = {"a": {"b": 1, "c": 2}, "d": 3}
    changed = override(config, "--a b=1e-3 --a '{e: [1]}' --d=x --f.g true")
    assert changed == {"a": {"b": 0.001, "c": 2, "e": [1]}, "d": "x", "f": {"g": True}}
    assert config == {"a": {"b": 1, "c": 2}, "d": 3}
    with pytest.raises(ValueError, match="expected `--name value`"):
        override(config, "--d")


def test_yaml_keeps_strings_that_look_like_numbers(tmp_path):
    values = {"voices": ["1e5", "007", "no", "话"], "rate": 1e-5}
    write_yaml(tmp_path / "a.yaml", values)
    assert read_yaml(tmp_path / "a.yaml") == values


def test_one_failed_job_fails_the_array_and_names_its_log(tmp_path, capsys):
    command = ["echo", "$HOME; job N", "&&", "test", "N", "!=", "2"]
    assert local.main(["--gpu", "0", "N=1:3", f"{tmp_path}/N.log", *command]) == 1
    assert capsys.readouterr().err == f"a job failed: see {tmp_path}/2.log\n"
    assert (tmp_path / "3.log").read_text().splitlines()[1] == "$HOME; job 3"
    assert local.main([f"{tmp_path}/one.log", "true"]) == 0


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
