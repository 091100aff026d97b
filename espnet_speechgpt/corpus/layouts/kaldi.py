"""A Kaldi data directory, or a folder of them with names such as `train` and `dev`."""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import SPLIT_NAMES, TRAIN, Entry
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.layouts.common import Choices, subfolders


def recognizes(root: Path) -> bool:
    return bool(_directories(root))


def _directories(root: Path) -> dict[Path, str]:
    if (root / "wav.scp").exists():
        return {root: TRAIN}
    named = (f for f in subfolders(root) if f.name in SPLIT_NAMES and (f / "wav.scp").exists())
    return {folder: SPLIT_NAMES[folder.name] for folder in named}


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    for folder, split in _directories(root).items():
        yield from (entry._replace(split=split) for entry in read_directory(folder))
