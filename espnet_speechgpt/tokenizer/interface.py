"""The interface of every speech tokenizer, and the names by which a config chooses one."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import soxr
import torch

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.devices import loading_threads, pick_device, pick_dtype
from espnet_speechgpt.tokenizer.codebook import Codebook, UnitSettings

TOKENIZERS = {"kmeans": "espnet_speechgpt.tokenizer.kmeans:KMeansTokenizer"}

type Corpora = Sequence[tuple[FormattedSet, float]]  # with their weights


class Units(NamedTuple):
    units: list[int]
    durations: list[int]  # in frames


class SpeechTokenizer(ABC):
    """Audio in, units out. `learn_codebook` writes one's folder, and `load_tokenizer` opens it."""

    sample_rate: ClassVar[int]  # of the audio that `frame_units` is given
    frame_rate: ClassVar[float]

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.codebook, self.loading_threads = Codebook.read(folder), loading_threads(device)
        self.codebook.verify(folder)

    @classmethod
    @abstractmethod
    def learn(
        cls, corpora: Corpora, settings: UnitSettings, folder: Path, device: torch.device
    ) -> bool:
        """Write the encoder and the centroids. Returns whether the waveform is to be normalised."""

    @classmethod
    def learn_listening(
        cls, corpora: Corpora, settings: UnitSettings, folder: Path, device: torch.device
    ) -> None:
        """Add the centroids of `settings.listening` to what `learn` wrote."""
        raise ValueError(f"the tokenizer {settings.tokenizer} has no units for listening")

    @abstractmethod
    def frame_units(self, samples: np.ndarray) -> torch.Tensor:
        """(samples,) -> (frames,), or with units for listening (frames, streams)."""

    def drop_listening(self) -> None:
        """Give only the main units from now on, which may need less of the encoder."""
        self.codebook = replace(self.codebook, listening_layer=None, listening_sizes=())

    def streams(self, samples: np.ndarray) -> torch.Tensor:
        """Each frame's main unit, then those for listening: (frames, streams)."""
        if self.sample_rate != SAMPLE_RATE:
            samples = soxr.resample(samples, SAMPLE_RATE, self.sample_rate)
        return self.frame_units(samples).view(-1, len(self.codebook.sizes))

    def __call__(self, samples: np.ndarray) -> Units:
        return self.main_units(self.streams(samples))

    def main_units(self, streams: torch.Tensor) -> Units:
        frames = streams[:, 0].cpu()
        if not self.codebook.deduplicate:
            return Units(frames.tolist(), [1] * len(frames))
        return Units(*(each.tolist() for each in frames.unique_consecutive(return_counts=True)))


def learn_codebook(
    corpora: Corpora,
    settings: UnitSettings,
    folder: Path,
    device: torch.device,
    spoken: Corpora = (),
) -> None:
    """Write a codebook. With units for listening, the main ones learn from `spoken`, if given."""
    folder.mkdir(parents=True, exist_ok=True)
    kind = _find(settings.tokenizer)
    stated = settings.model_dump(include={field.name for field in fields(Codebook)})
    if listening := settings.listening:
        clean = settings.model_copy(update={"varied_copies": 0})
        stated["normalize"] = kind.learn(spoken or corpora, clean, folder, device)
        settings = settings.model_copy(update={"normalize": stated["normalize"]})
        kind.learn_listening(corpora, settings, folder, device)
        stated["listening_layer"] = listening.layer
        stated["listening_sizes"] = (listening.num_units,) * listening.levels
    else:
        stated["normalize"] = kind.learn(corpora, settings, folder, device)
    Codebook(frame_rate=kind.frame_rate, **stated).with_hashes(folder).write(folder)


def load_tokenizer(
    folder: Path, device: str = "cpu", precision: str = "float32"
) -> SpeechTokenizer:
    where = pick_device(device)
    return _find(Codebook.read(folder).tokenizer)(folder, where, pick_dtype(precision, where))


def _find(name: str) -> type[SpeechTokenizer]:
    if name not in TOKENIZERS:
        raise ValueError(f"unknown tokenizer {name!r}: use {', '.join(TOKENIZERS)}")
    return pkgutil.resolve_name(TOKENIZERS[name])
