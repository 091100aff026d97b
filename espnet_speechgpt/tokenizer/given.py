"""A data directory that has units in place of audio, as a Kaldi archive or table of integers."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from espnet_speechgpt.artefacts.fingerprint import LENGTH
from espnet_speechgpt.corpus.archive import is_binary, read_entries, read_entry
from espnet_speechgpt.corpus.kaldi import resolve, with_speakers
from espnet_speechgpt.corpus.tables import numbered_rows, sorted_uniquely, writing_tables
from espnet_speechgpt.tokenizer.codebook import Codebook, check_units
from espnet_speechgpt.tokenizer.dump import describe_dump

FILES = ("units.scp", "units.ark", "units")
log = logging.getLogger(__name__)


def given_units(folder: Path) -> Path | None:
    """The file to read, unless the directory has audio."""
    if (folder / "wav.scp").exists():
        return None
    return next(filter(Path.is_file, (folder / name for name in FILES)), None)


def import_units(path: Path, codebook: Codebook, folder: Path) -> None:
    """Write a unit dump. Repeats become durations, if the codebook removes them."""
    rows = (
        (id, (place, _runs(value, f"{place}: {id}", codebook))) for id, place, value in _read(path)
    )
    digest, kept, empty = hashlib.sha256(), 0, 0
    with writing_tables(folder, "units", "durations", "utt2spk") as files:
        for id, (units, durations), speaker in with_speakers(sorted_uniquely(rows), path.parent):
            if not speaker:
                raise ValueError(f"{path.parent / 'utt2spk'} doesn't list {id}")
            if not units:
                empty += 1
                continue
            for file, value in zip(files, (units, durations, speaker), strict=True):
                print(id, value, file=file)
            digest.update(f"{id} {speaker} {units}\n".encode())
            kept += 1
    if empty:
        log.warning("%s: left out %d utterances that have no units", path, empty)
    if not kept:
        raise ValueError(f"{path} has no usable utterance")
    describe_dump(folder, codebook, digest.hexdigest()[:LENGTH], None)


def _read(path: Path) -> Iterator[tuple[str, str, Any]]:
    if is_binary(path):
        yield from ((id, str(path), value) for id, value in read_entries(path))
        return
    for id, (place, value) in numbered_rows(path):
        if path.suffix == ".scp":
            yield id, place, read_entry(resolve(value, path.parent))
        else:
            yield id, place, value.strip("[]").split()


def _runs(value: Any, place: str, codebook: Codebook) -> tuple[str, str]:
    try:
        frames = np.asarray(value, float)
        if frames.size not in frames.shape or not (frames == frames.round()).all():
            raise ValueError
    except ValueError:
        raise ValueError(f"{place}: expected one whole number for each frame or unit") from None
    frames = frames.ravel().clip(-1e9, 1e9).astype(int)
    changes = np.diff(frames, prepend=frames[:1] - 1) != 0
    starts = np.flatnonzero(changes | (not codebook.deduplicate))
    units, durations = frames[starts].tolist(), np.diff(starts, append=len(frames)).tolist()
    try:
        check_units(units, codebook.num_units)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return " ".join(map(str, units)), " ".join(map(str, durations))
