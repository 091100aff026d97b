"""LJSpeech: 24 hours of one reader, and the many corpora that copy its layout.

`metadata.csv` has no header and no quoting. Each line is `id|transcript|normalised transcript`,
for `wavs/<id>.wav`. The last has its numbers written out, as they were spoken.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rapidfuzz.fuzz import ratio

from espnet_speechgpt.corpus.columns import NAMES
from espnet_speechgpt.corpus.entry import Entry
from espnet_speechgpt.corpus.layouts.common import Choices, without_audio_suffix
from espnet_speechgpt.corpus.layouts.files import Files
from espnet_speechgpt.corpus.text import read_lines


def recognizes(root: Path) -> bool:
    """Whether this is LJSpeech's layout, and no other list whose third cell is a speaker."""
    if not ((root / "wavs").is_dir() and (root / "metadata.csv").exists()):
        return False
    lines = islice(read_lines(root / "metadata.csv"), 200)
    rows = [line.lower().split("|") for _, line in lines]
    triples = [row for row in rows if len(row) == 3]
    alike = sum(not third or ratio(second, third) > 60 for _, second, third in triples)
    # In LJSpeech itself, a third cell with several words can be nothing else.
    alike += sum(name.startswith("lj") and " " in third.strip() for name, _, third in triples)
    is_header = rows and rows[0][0] in f"{NAMES['audio']} {NAMES['id']}".split()
    return 2 * alike > len(rows) and not is_header


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    listing, files = root / "metadata.csv", Files(root / "wavs")
    for number, line in read_lines(listing):
        name, *texts = map(str.strip, line.split("|"))
        if len(texts) not in (1, 2):
            raise ValueError(f"{listing}:{number}: expected `id|transcript|normalised transcript`")
        id, source = (
            without_audio_suffix(name),
            files.find(name, files.root) or str(files.root / name),
        )
        yield Entry(id, source, root.name, texts[-1] or texts[0], place=f"{listing}:{number}")
