"""The questions of off_topic.yaml."""

import random
from pathlib import Path

from espnet_speechgpt.settings import read_yaml

_FILE = read_yaml(Path(__file__).with_name("off_topic.yaml"))
DONT_KNOW: str = _FILE["answer"]
SILENCE, HEARD_NOTHING = "(silence)", "I heard nothing."  # a transcript, and its answer
_HELD_OUT = {3: "valid", 7: "test"}  # by a place among eight


def _share(items: list[str], split: str) -> list[str]:
    return [item for n, item in enumerate(items) if _HELD_OUT.get(n % 8, "train") == split]


def off_topic(split: str, wordings: dict[str, list[str]]) -> list[str]:
    """All of a split's, shuffled. `wordings` has the training ones of each topic."""
    found = [
        frame.format(subject)
        for kind in _FILE["kinds"].values()
        for frame in _share(kind["frames"], split)
        for subject in _share(kind["subjects"], split)
    ]
    for topic, subjects in _FILE["unlearned"].items():
        found += [w.format(subject) for w in wordings[topic] for subject in _share(subjects, split)]
    return random.Random(split).sample(found, len(found))
