"""Kaldi's archives. An scp file names an entry as `path:offset`."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from omniio import kaldi

from espnet_speechgpt.corpus.audio import SAMPLE_RATE, load_audio

_LOCATION = re.compile(r"(.+):([0-9]+)")


def split_location(location: str) -> tuple[str, int | None]:
    match = _LOCATION.fullmatch(location)
    return (match[1], int(match[2])) if match else (location, None)


def read_entry(location: str) -> Any:
    """Read the array, or the (rate, samples), at `path:offset`."""
    path, offset = split_location(location)
    try:
        with Path(path).open("rb") as file:
            file.seek(offset or 0)
            return kaldi.read_object(file)
    except OSError as error:
        raise ValueError(f"{location}: {error.strerror}") from None
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{location}: not an entry of a Kaldi archive ({error})") from None


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b" \0B" in file.readline(4096)


def read_entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield a binary archive's (id, value). omniio's own loop garbles ids that aren't ASCII."""
    with path.open("rb") as file:
        try:
            while id := b"".join(takewhile(b" ".__ne__, iter(lambda: file.read(1), b""))):
                yield id.decode(), kaldi.read_object(file)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{path}: not a whole Kaldi archive ({error})") from None


def read_audio(location: str) -> np.ndarray:
    entry = read_entry(location)
    if not isinstance(entry, tuple):
        raise ValueError(f"{location}: the entry is a matrix or a vector, not audio")
    try:
        return load_audio((entry[1], entry[0]))
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


def append_audio(file: BinaryIO, id: str, pcm: np.ndarray) -> int:
    """Add FLAC, as in ESPnet's `flac.ark`, and return its offset."""
    offset = file.tell() + len(id.encode()) + 1
    as_flac = {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}
    kaldi.save_ark(file, {id: (SAMPLE_RATE, pcm)}, **as_flac)
    return offset
