import pytest

from espnet_speechgpt.settings import override, read_yaml, write_yaml
from espnet_speechgpt.zoo.manifest import InferenceSettings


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


def test_a_speaker_may_be_named_by_a_number():
    assert InferenceSettings.parse(override({}, "--voice 1867"), "args").voice == "1867"
