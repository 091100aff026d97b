"""AN4: people spelling out names and addresses, and saying numbers and short commands.

Carnegie Mellon University recorded it in 1991: 948 training and 130 test utterances at 16 kHz.
`etc/an4_{train,test}.fileids` list paths under `wav/` without their extension, and the
`.transcription` files beside them have lines such as `<s> YES </s> (an251-fash-b)`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID, Entry
from espnet_speechgpt.corpus.layouts.common import Choices, audio_at
from espnet_speechgpt.corpus.text import read_lines

VALID_EVERY = 12  # every twelfth training speaker is kept for validation
_TRANSCRIPTION = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\(([^()]+)\)")


def recognizes(root: Path) -> bool:
    return (root / "etc/an4_train.fileids").exists()


def read(root: Path, choices: Choices) -> Iterator[Entry]:
    training = list(_read_part(root, TRAIN))
    held_out = sorted({entry.speaker for entry in training})[1::VALID_EVERY]
    yield from (e._replace(split=VALID) if e.speaker in held_out else e for e in training)
    yield from _read_part(root, TEST)


def _read_part(root: Path, part: str) -> Iterator[Entry]:
    texts = {}
    transcription, listing = (root / f"etc/an4_{part}.{e}" for e in ("transcription", "fileids"))
    for number, line in read_lines(transcription):
        if not (match := _TRANSCRIPTION.fullmatch(line)):
            raise ValueError(f"{transcription}:{number}: expected `WORDS (utterance-id)`")
        texts[match[2]] = match[1].strip()
    for number, line in read_lines(listing):
        stem = root / "wav" / line
        if stem.name not in texts:
            raise ValueError(f"{transcription} has no line for {stem.name}")
        speaker, place = stem.parent.name, f"{listing}:{number}"
        id = f"{speaker}-{stem.name}"
        yield Entry(id, audio_at(stem), speaker, texts[stem.name], split=part, place=place)
