"""A Kaldi data directory, or a folder of them."""

import re
from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.columns import is_ignored
from espnet_speechgpt.corpus.entry import TRAIN, Entry, split_in
from espnet_speechgpt.corpus.kaldi import read_directory
from espnet_speechgpt.corpus.layouts.common import Choices, subfolders, visible

_TEXT = re.compile(r"text|trans|^(?!readme|licen).*\.(txt|csv|tsv|jsonl?|stm)$", re.IGNORECASE)


def recognizes(root: Path) -> bool:
    return bool(_directories(root))


def _directories(root: Path) -> dict[Path, str]:
    """Each with its split. It keeps its own name if that says none, or another says the same."""
    if (root / "wav.scp").exists():
        return {root: TRAIN}
    folders = [folder for folder in subfolders(root) if (folder / "wav.scp").exists()]
    splits = [split_in(folder.name) or (None if folders[1:] else TRAIN) for folder in folders]
    return {
        folder: split if split and splits.count(split) == 1 else "_".join(folder.name.split())
        for folder, split in zip(folders, splits, strict=True)
    }


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    for folder, split in _directories(root).items():
        names = (p.name for p in visible(folder, "*") if not is_ignored(p.name, choices.ignored))
        if not (folder / "text").exists() and (name := next(filter(_TEXT.search, names), None)):
            raise ValueError(
                f"{folder / name} may hold transcripts: call it `text`, or add --ignore {name}"
            )
        yield from (entry._replace(split=split) for entry in read_directory(folder))
