"""Stage 2's output: checked utterances as 16 kHz FLAC, with tables sorted by id."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus import kaldi
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.tables import stream_table, write_table

FORMAT_VERSION = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Utterance:
    id: str
    speaker: str
    path: Path

    def samples(self) -> np.ndarray:
        return read_formatted(self.path)


def read_formatted(path: Path) -> np.ndarray:
    return soundfile.read(path, dtype="float32")[0]


class FormattedSet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        info = read_versioned(folder / "audio.json", FORMAT_VERSION)
        self.fingerprint: str = info["fingerprint"]  # of ids, speakers and samples; not of paths
        self.size: int = info["utterances"]
        self.speaker_seconds: dict[str, float] = info["speaker_seconds"]

    @property
    def seconds(self) -> float:
        return sum(self.speaker_seconds.values())

    def __iter__(self) -> Iterator[Utterance]:
        tables = stream_table(self.folder / "wav.scp"), stream_table(self.folder / "utt2spk")
        for (id, name), (_, speaker) in zip(*tables, strict=True):
            yield Utterance(id, speaker, self.folder / name)


@dataclass(frozen=True, order=True)
class _Kept:
    id: str
    name: str
    seconds: float
    hash: str


def format_set(
    source: Path, folder: Path, min_seconds: float, max_seconds: float, threads: int
) -> None:
    """Decode every usable utterance of the data directory `source` into `folder`."""
    speakers = kaldi.read_optional_table(source / "utt2spk")

    def convert(recording: kaldi.Recording) -> list[_Kept | kaldi.Rejection]:
        return [
            item if isinstance(item, kaldi.Rejection) else keep(*item)
            for item in recording.utterances()
        ]

    def keep(id: str, samples: np.ndarray) -> _Kept | kaldi.Rejection:
        seconds = len(samples) / SAMPLE_RATE
        if speakers and not speakers.get(id):
            return kaldi.Rejection(id, "no speaker", "utt2spk doesn't list it")
        if seconds < min_seconds:
            return kaldi.Rejection(id, "below --min_wav_duration", f"{seconds:.2f} s")
        if seconds > max_seconds:
            return kaldi.Rejection(id, "above --max_wav_duration", f"{seconds:.2f} s")
        return _write(folder, id, samples)

    with ThreadPoolExecutor(threads) as pool:
        results = [r for rs in pool.map(convert, kaldi.read_recordings(source)) for r in rs]
    kept = sorted(r for r in results if isinstance(r, _Kept))
    summary = _report([r for r in results if isinstance(r, kaldi.Rejection)], folder)
    if not kept:
        raise ValueError(f"{source} has no usable utterance: {summary or 'wav.scp is empty'}")
    if summary:
        log.warning("%s: rejected %s", source, summary)

    utt2spk = [(item.id, speakers.get(item.id, kaldi.DEFAULT_SPEAKER)) for item in kept]
    write_table(folder / "wav.scp", ((item.id, item.name) for item in kept))
    write_table(folder / "utt2spk", utt2spk)
    speaker_seconds: dict[str, float] = defaultdict(float)
    for item, (_, speaker) in zip(kept, utt2spk, strict=True):
        speaker_seconds[speaker] += item.seconds
    info = {
        "fingerprint": fingerprint([utt2spk, [item.hash for item in kept]]),
        "utterances": len(kept),
        "speaker_seconds": speaker_seconds,
    }
    write_versioned(folder / "audio.json", FORMAT_VERSION, info)
    minutes = sum(speaker_seconds.values()) / 60
    log.info("%s: %d utterances, %.1f min", source, len(kept), minutes)


def _write(folder: Path, id: str, samples: np.ndarray) -> _Kept:
    stem = fingerprint(id)  # an id may hold `/`, or differ from another only in case
    name = f"audio/{stem[:2]}/{stem}.flac"
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    # Float files may exceed full scale: turn those down, as clipping would distort them.
    scaled = samples * (32768 / max(1.0, float(np.abs(samples).max())))
    pcm = scaled.round().clip(-32768, 32767).astype("<i2")
    with (folder / name).open("wb") as file:
        soundfile.write(file, pcm, SAMPLE_RATE, format="FLAC")
    return _Kept(id, name, len(pcm) / SAMPLE_RATE, hashlib.sha256(pcm.data).hexdigest()[:16])


def _report(rejections: list[kaldi.Rejection], folder: Path) -> str:
    """List every rejection in a file, and return a count and examples for each reason."""
    write_table(folder / "rejected", ((r.id, f"{r.reason}: {r.detail}") for r in rejections))
    examples = defaultdict(list)
    for rejection in rejections:
        examples[rejection.reason].append(f"{rejection.id}: {rejection.detail}")
    return "; ".join(
        f"{len(found)} for {reason} ({' | '.join(found[:3])})" for reason, found in examples.items()
    )
