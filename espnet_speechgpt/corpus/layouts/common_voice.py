"""Common Voice: sentences read by volunteers, with one folder for each language.

`clips/` holds the MP3s. `validated.tsv` lists those that listeners accepted, by `client_id`,
`path` and `sentence`. `train.tsv`, `dev.tsv` and `test.tsv` are the published split of a part of
them. The subset `validated` trains on every accepted clip by a speaker outside `dev` and `test`.
"""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID, Entry
from espnet_speechgpt.corpus.layouts.common import (
    Choices,
    audio_at,
    has_audio_suffix,
    without_audio_suffix,
)
from espnet_speechgpt.corpus.lists import read_list
from espnet_speechgpt.corpus.text import read_lines

SPEAKER_CHARACTERS = 16  # of a 128-digit hash; they name a voice


def recognizes(root: Path) -> bool:
    headers = (next(read_lines(root / f"{name}.tsv"), (0, ""))[1] for name in _subsets(root))
    return (root / "clips").is_dir() and any("client_id" in header for header in headers)


def _subsets(root: Path) -> list[str]:
    return [name for name in ("train", "validated") if (root / f"{name}.tsv").exists()]


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    held_out = set()
    for name, split in (("dev", VALID), ("test", TEST)):
        for entry in _read_list(root, name, split):
            held_out.add(entry.speaker)
            yield entry
    subsets = _subsets(root)
    # Small languages and partial releases have no rows in train.tsv.
    usual = "train" if any(_read_list(root, "train", TRAIN)) else subsets[-1]
    name = max(choices.among(subsets, [usual], root), key=subsets.index)  # validated holds train
    yield from (entry for entry in _read_list(root, name, TRAIN) if entry.speaker not in held_out)


def _read_list(root: Path, name: str, split: str) -> Iterator[Entry]:
    if not (listing := root / f"{name}.tsv").exists():
        return
    for place, row in read_list(listing, {"speaker": "client_id"}, has_audio_suffix):
        id, speaker = without_audio_suffix(row["audio"]), row["speaker"][:SPEAKER_CHARACTERS]
        source = audio_at(root / "clips" / row["audio"])
        yield Entry(id, source, speaker, row.get("text", ""), "", split, place)
