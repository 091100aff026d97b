"""What every corpus reader yields."""

import re
from typing import NamedTuple

TRAIN, VALID, TEST = "train", "valid", "test"
# What people call the splits.
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "validation", "val", "dev", "development"], VALID),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], TEST),
}


def split_in(name: str) -> str | None:
    """The split that a name such as `dev-clean` or `cuts_train.jsonl` speaks of."""
    words = reversed(re.findall(r"[^\W\d_]+", name.lower()))
    return next(filter(None, map(SPLIT_NAMES.get, words)), None)


class Entry(NamedTuple):
    """One utterance, before its audio has been opened."""

    id: str
    source: str  # a `wav.scp` value: a path, `archive:offset`, or a command that ends in `|`
    speaker: str
    text: str = ""  # empty for unlabelled speech
    times: str = ""  # `start end` in seconds, and any channel; empty for the whole recording
    split: str = TRAIN
    place: str = ""  # the file and line that list it
