"""AN4: people spelling out names and addresses, and saying numbers and short commands.

Carnegie Mellon University recorded it in 1991: 948 training and 130 test utterances at 16 kHz.
`etc/an4_{train,test}.fileids` list paths under `wav/` without their extension, and the
`.transcription` files beside them have lines such as `<s> YES </s> (an251-fash-b)`.
"""

import logging
import re
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.artefacts.whole import point
from espnet_speechgpt.corpus.tables import write_table
from espnet_speechgpt.corpus.text import read_lines

URL = "https://github.com/cmusphinx/an4/archive/b567d13.tar.gz"
VALID_EVERY = 12  # every twelfth training speaker is kept for validation
_TRANSCRIPTION = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\(([^()]+)\)")
log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    id: str
    speaker: str
    path: str
    text: str


def download(folder: Path, url: str = URL) -> None:
    log.info("downloading AN4 from %s to %s", url, folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as unpacked:
        try:
            with (
                urllib.request.urlopen(url, timeout=60) as response,
                tarfile.open(fileobj=response, mode="r|gz") as archive,
            ):
                archive.extractall(unpacked, filter="data")
        except (OSError, tarfile.TarError) as error:
            raise ValueError(f"can't download {url} ({error}): set AN4 to a copy") from None
        (top,) = Path(unpacked).iterdir()
        top.rename(folder)


def prepare(root: Path, datadir: Path) -> None:
    """Write the data directories `train`, `valid` and `test`."""
    if not (root / "etc/an4_train.fileids").exists():
        raise ValueError(f"{root} is not AN4: it has no etc/an4_train.fileids")
    training = _read(root, "train")
    held_out = sorted({entry.speaker for entry in training})[1::VALID_EVERY]
    sets = {
        "train": [entry for entry in training if entry.speaker not in held_out],
        "valid": [entry for entry in training if entry.speaker in held_out],
        "test": _read(root, "test"),
    }
    for name, entries in sets.items():
        prepared = Artefact(datadir / "prepared", name, 1, {"entries": fingerprint(entries)})
        if not prepared.done:
            with prepared.building() as folder:
                write_table(folder / "wav.scp", ((e.id, e.path) for e in entries))
                write_table(folder / "utt2spk", ((e.id, e.speaker) for e in entries))
                write_table(folder / "text", ((e.id, e.text) for e in entries))
        point(datadir / name, prepared.path)


def _read(root: Path, part: str) -> list[_Entry]:
    texts = {}
    transcription = root / f"etc/an4_{part}.transcription"
    for number, line in read_lines(transcription):
        if not (match := _TRANSCRIPTION.fullmatch(line)):
            raise ValueError(f"{transcription}:{number}: expected `WORDS (utterance-id)`")
        texts[match[2]] = match[1].strip()
    entries = []
    for _, line in read_lines(root / f"etc/an4_{part}.fileids"):
        stem = root.resolve() / "wav" / line
        if stem.name not in texts:
            raise ValueError(f"{transcription} has no line for {stem.name}")
        # Copies differ in format. Stage 2 reports a file that is missing.
        path = min(stem.parent.glob(f"{stem.name}.*"), default=stem)
        speaker = stem.parent.name
        entries.append(_Entry(f"{speaker}-{stem.name}", speaker, str(path), texts[stem.name]))
    return sorted(entries)
