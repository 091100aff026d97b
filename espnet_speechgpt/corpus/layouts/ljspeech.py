"""LJSpeech: 24 hours of one reader, and the many corpora that copy its layout.

`metadata.csv` has no header and no quoting. Each line is `id|transcript|normalised transcript`,
for `wavs/<id>.wav`. The last has its numbers written out, as they were spoken.
"""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at, without_audio_suffix
from espnet_speechgpt.corpus.text import read_lines


def recognizes(root: Path) -> bool:
    """Whether this is LJSpeech's layout, and no other list whose third cell is a speaker."""
    if not ((root / "wavs").is_dir() and (root / "metadata.csv").exists()):
        return False
    cells = next(read_lines(root / "metadata.csv"), (0, ""))[1].split("|")
    return len(cells) == 3 and (cells[0].startswith("LJ") or cells[1] == cells[2])


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    listing = root / "metadata.csv"
    for number, line in read_lines(listing):
        name, *texts = map(str.strip, line.split("|"))
        if len(texts) not in (1, 2):
            raise ValueError(f"{listing}:{number}: expected `id|transcript|normalised transcript`")
        id, source = without_audio_suffix(name), audio_at(root / "wavs" / name)
        yield Entry(id, source, root.name, texts[-1] or texts[0], place=f"{listing}:{number}")
