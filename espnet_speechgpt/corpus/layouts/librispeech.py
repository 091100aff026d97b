"""LibriSpeech: 1000 hours of read English, from LibriVox's audiobooks (OpenSLR 12 and 31).

Each subset, such as `train-clean-100`, holds `<speaker>/<chapter>/`. A chapter has one FLAC for
each utterance, and `<speaker>-<chapter>.trans.txt` with an `id TRANSCRIPT` line for each.
"""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import SPLIT_NAMES, TRAIN, Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at, subfolders, visible
from espnet_speechgpt.corpus.tables import numbered_rows

_TRANSCRIPTS = "*/*/*.trans.txt"


def recognizes(root: Path) -> bool:
    return bool(subsets_with(_TRANSCRIPTS, root))


def subsets_with(pattern: str, root: Path) -> dict[str, Path]:
    """Each subset's folder, by name. The root may be one itself."""
    return {f.name: f for f in [root, *subfolders(root)] if any(f.glob(pattern))}


def split_of(subset: str) -> str:
    split = SPLIT_NAMES.get(subset.partition("-")[0], TRAIN)
    return f"{split}_other" if split != TRAIN and "other" in subset else split  # it is harder


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    subsets = subsets_with(_TRANSCRIPTS, root)
    for name in choices.among(subsets, subsets, root):
        split = split_of(name)
        for listing in visible(subsets[name], _TRANSCRIPTS):
            chapter = listing.parent
            for id, (place, text) in numbered_rows(listing):
                yield Entry(id, audio_at(chapter / id), chapter.parent.name, text, "", split, place)
