"""A user's Kaldi data directory: `wav.scp`, and optionally `segments`, `utt2spk` and `text`."""

import hashlib
import io
import math
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.fingerprint import LENGTH, file_stamp
from espnet_speechgpt.corpus.audio import SAMPLE_RATE, checked, decode_audio, load_audio
from espnet_speechgpt.corpus.tables import read_table, stream_table

DEFAULT_SPEAKER = "default"
MAX_OVERHANG = 0.5  # seconds that a segment may run past its recording, to be clipped


@dataclass(frozen=True)
class Rejection:
    id: str
    reason: str  # one of a few phrases, so that reasons can be counted
    detail: str


@dataclass(frozen=True)
class Recording:
    source: str | None  # a `wav.scp` value: a path, or a command that ends in `|`
    segments: dict[str, str | None]  # utterance id: "start end", or None for all of it

    def utterances(self) -> Iterator[tuple[str, np.ndarray] | Rejection]:
        try:
            samples = self._decode()
        except ValueError as error:
            yield from (Rejection(id, "unreadable audio", str(error)) for id in self.segments)
            return
        for id, times in self.segments.items():
            try:
                yield id, samples if times is None else _cut(samples, times)
            except ValueError as error:
                yield Rejection(id, "bad segment", str(error))

    def _decode(self) -> np.ndarray:
        if not self.source:
            raise ValueError("wav.scp gives no audio for it")
        if not self.source.endswith("|"):
            return load_audio(self.source)
        command = ["bash", "-o", "pipefail", "-c", self.source.removesuffix("|")]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode != 0:
            said = " ".join(result.stderr.decode(errors="replace").split())[-300:]
            raise ValueError(f"`{self.source}` exited with status {result.returncode}: {said}")
        return decode_audio(io.BytesIO(result.stdout), f"`{self.source}`")


def _cut(samples: np.ndarray, times: str) -> np.ndarray:
    seconds = len(samples) / SAMPLE_RATE
    try:
        start, end = map(float, times.split())
    except ValueError:
        raise ValueError(f"expected `start end` in seconds, not {times!r}") from None
    if end == -1:  # Kaldi's way to say "to the end"
        end = seconds
    if not (math.isfinite(end) and 0 <= start < end):
        raise ValueError(f"the times {times} are reversed or negative")
    if start >= seconds or end > seconds + MAX_OVERHANG:
        raise ValueError(f"the times {times} lie outside a recording of {seconds:.2f} s")
    return checked(samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)], times)


def read_recordings(folder: Path) -> list[Recording]:
    sources = read_table(folder / "wav.scp")
    if not (folder / "segments").exists():
        return [Recording(source, {id: None}) for id, source in sources.items()]
    segments: dict[str, dict[str, str | None]] = defaultdict(dict)
    for id, value in read_table(folder / "segments").items():
        recording, *times = value.split() or [""]
        segments[recording][id] = " ".join(times)
    return [Recording(sources.get(recording), cuts) for recording, cuts in segments.items()]


def read_optional_table(path: Path) -> dict[str, str]:
    return read_table(path) if path.exists() else {}


def audio_stamp(folder: Path) -> str:
    """A hash that changes with the audio tables, or with any file that `wav.scp` names."""
    digest = hashlib.sha256()
    for name in ("wav.scp", "segments", "utt2spk"):
        if not (folder / name).exists():
            continue
        for key, value in stream_table(folder / name):
            stamps = list(map(file_stamp, _named_files(value))) if name == "wav.scp" else []
            digest.update(repr((name, key, value, stamps)).encode())
    return digest.hexdigest()[:LENGTH]


def _named_files(source: str) -> Iterator[Path]:
    names = [source]
    if source.endswith("|"):
        names = ["".join(parts) for parts in re.findall(r"'(.*?)'|\"(.*?)\"|([^\s|<]+)", source)]
    return (Path(name) for name in names if os.path.isfile(name))  # noqa: PTH113 (never raises)
