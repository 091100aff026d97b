"""Common Voice: sentences read by volunteers, with one folder for each language.

`clips/` holds the MP3s. `validated.tsv` lists those that listeners accepted, by `client_id`,
`path` and `sentence`. `train.tsv`, `dev.tsv` and `test.tsv` are the published split of a part of
them. The subset `validated` trains on every accepted clip by a speaker outside `dev` and `test`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID, Entry
from espnet_speechgpt.corpus.layouts.common import (
    Choices,
    audio_at,
    has_audio_suffix,
    without_audio_suffix,
)
from espnet_speechgpt.corpus.text import read_lines, read_raw_lines

SPEAKER_CHARACTERS = 16  # of a 128-digit hash; they name a voice
_NEEDED = ("client_id", "path", "sentence")
_QUOTED = re.compile(r'"([^"]|"")*"')  # as a spreadsheet saves a cell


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
    for number, row in _rows(listing):
        id, speaker = without_audio_suffix(row["path"]), row["client_id"][:SPEAKER_CHARACTERS]
        source, text = audio_at(root / "clips" / row["path"]), row["sentence"]
        yield Entry(id, source, speaker, text, "", split, f"{listing}:{number}")


def _rows(listing: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Its tables quote nothing, and a few sentences hold a tab or a carriage return."""
    lines = ((number, line.rstrip("\n")) for number, line in read_raw_lines(listing))
    header = [name.strip() for name in next(lines, (0, "\t".join(_NEEDED)))[1].split("\t")]
    if lacking := [name for name in _NEEDED if name not in header]:
        raise ValueError(f"{listing} has no column {lacking[0]}: try --layout folder")
    sentence, is_last = header.index("sentence"), header[-1] == "sentence"
    for number, line in lines:
        while line.count("\t") == sentence and not is_last and (more := next(lines, None)):
            if has_audio_suffix("".join(more[1].split("\t")[header.index("path") :][:1])):
                raise ValueError(f"{listing}:{number}: the row ends after its sentence")
            line += f" {more[1]}"
        if len(cells := line.split("\t")) <= max(map(header.index, _NEEDED)):
            raise ValueError(
                f"{listing}:{number}: the row has {len(cells)} cells, not {len(header)}"
            )
        stop = sentence + 1 + max(0, len(cells) - len(header))
        text = " ".join(cells[sentence:stop]).strip()
        cells[sentence:stop] = [text[1:-1].replace('""', '"') if _QUOTED.fullmatch(text) else text]
        yield number, dict(zip(header, map(str.strip, cells), strict=False))
