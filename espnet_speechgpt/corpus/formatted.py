"""Stage 2's output: checked utterances as 16 kHz FLAC in archives, with tables sorted by id."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.versioned import read_versioned
from espnet_speechgpt.corpus.archive import read_audio
from espnet_speechgpt.corpus.tables import stream_table

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Utterance:
    id: str
    speaker: str
    location: str

    def samples(self) -> np.ndarray:
        return read_audio(self.location)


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

    def locate(self, listed: str) -> str:
        """An entry's place in this folder, whatever path `wav.scp` has, so the set can move."""
        return str(self.folder / listed.rpartition("/")[2])

    def __iter__(self) -> Iterator[Utterance]:
        tables = stream_table(self.folder / "wav.scp"), stream_table(self.folder / "utt2spk")
        for (id, listed), (_, speaker) in zip(*tables, strict=True):
            yield Utterance(id, speaker, self.locate(listed))
