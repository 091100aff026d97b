"""GigaSpeech: 10,000 transcribed hours of English audiobooks, podcasts and videos.

`GigaSpeech.json` has an array `audios`. Each has an `aid`, the `path` of a long Opus file, and
`segments` with `sid`, `speaker`, `begin_time`, `end_time`, `text_tn` and `subsets`. The training
subsets run from `{XS}` to `{XL}`; the others are `{DEV}` and `{TEST}`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID, Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at
from espnet_speechgpt.corpus.records import read_records

TRAINING_SUBSETS = ("XS", "S", "M", "L", "XL")
_PUNCTUATION = {"<COMMA>": ",", "<PERIOD>": ".", "<QUESTIONMARK>": "?", "<EXCLAMATIONPOINT>": "!"}
_NOT_SPEECH = ("<SIL>", "<MUSIC>", "<NOISE>", "<OTHER>")
_TAG = re.compile(rf"\s*({'|'.join([*_PUNCTUATION, *_NOT_SPEECH])})")


def recognizes(root: Path) -> bool:
    return (root / "GigaSpeech.json").exists()


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    training = choices.among(TRAINING_SUBSETS, ["XL"], root)
    splits = {"{TEST}": TEST, "{DEV}": VALID} | {f"{{{name}}}": TRAIN for name in training}
    listing = root / "GigaSpeech.json"
    for line, audio in read_records(listing, under="audios"):
        try:
            yield from _segments(audio, root, splits, f"{listing}:{line}")
        except (KeyError, TypeError) as error:
            raise ValueError(f"{listing}:{line}: a field is missing or wrong: {error}") from None


def _segments(audio: Any, root: Path, splits: dict[str, str], place: str) -> Iterator[Entry]:
    source = audio_at(root / audio["path"])
    for segment in audio["segments"]:
        split = next((splits[name] for name in splits if name in segment["subsets"]), None)
        text = _TAG.sub(lambda tag: _PUNCTUATION.get(tag[1], ""), segment["text_tn"]).strip()
        if split and any(map(str.isalnum, text)):  # the gaps between sentences have only a tag
            speaker = segment.get("speaker", "N/A")
            speaker = audio["aid"] if speaker == "N/A" else speaker
            times = f"{segment['begin_time']} {segment['end_time']}"
            yield Entry(segment["sid"], source, speaker, text, times, split, place)
