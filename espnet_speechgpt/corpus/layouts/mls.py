"""Multilingual LibriSpeech (OpenSLR 94), with one folder for each language.

Each split has `transcripts.txt`, of `<speaker>_<book>_<n> text`, and `audio/<speaker>/<book>/`.
"""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import SPLIT_NAMES, Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at, subfolders
from espnet_speechgpt.corpus.tables import numbered_rows, stream_table

_TRANSCRIPTS = "transcripts.txt"


def recognizes(root: Path) -> bool:
    return bool(_splits(root))


def _splits(root: Path) -> list[Path]:
    return [f for f in [root, *subfolders(root)] if f.name in SPLIT_NAMES and _is_split(f)]


def _is_split(folder: Path) -> bool:
    rows = stream_table(folder / _TRANSCRIPTS) if (folder / _TRANSCRIPTS).is_file() else iter(())
    parts = next(rows, ("", ""))[0].split("_")
    return len(parts) == 3 and folder.joinpath("audio", *parts[:2]).is_dir()


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    for folder in _splits(root):
        for id, (place, text) in numbered_rows(folder / _TRANSCRIPTS):
            speaker, *book = id.split("_")[:2]
            source = audio_at(folder.joinpath("audio", speaker, *book, id))
            yield Entry(id, source, speaker, text, "", SPLIT_NAMES[folder.name], place)
