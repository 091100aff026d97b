"""A tokenizer's folder: its encoder, a centroid for each unit, and the facts about its units."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint, fingerprint, remembered
from espnet_speechgpt.artefacts.pinned import Pin, is_pinned
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.settings import DataPath, Precision, Settings, parse_as

FORMAT_VERSION = 1
ENCODER = "encoder"
CENTROIDS = "centroids.safetensors"
LISTENING = "listening"  # in that file, as (levels, units, width), and a unit dump's table
POSITIONS = "position_means."  # there too, before a layer's number, if the encoder has positions
FRAME_RATE = 50  # a second, wherever a stored file states no other
HOP_LENGTH = SAMPLE_RATE // FRAME_RATE  # the same, in samples


class ListeningSettings(Settings):
    """More units for each frame, which only speech input layers read: residual k-means."""

    layer: NonNegativeInt = 12  # a late one hears best, where a middle one speaks best
    num_units: PositiveInt = 256  # in each level
    levels: PositiveInt = 4  # each quantises what those before it left over
    max_frames: PositiveInt = 40_000


class UnitSettings(Settings):
    tokenizer: str = "kmeans"
    encoder: str = "facebook/hubert-base-ls960"
    layer: NonNegativeInt = 9
    normalize: bool | None = None  # the waveform; by default, as the checkpoint says
    min_frames: NonNegativeInt = 0  # a shorter clip is heard in the middle of that much silence
    num_units: PositiveInt = 500
    deduplicate: bool = True  # a run of one unit becomes one unit with a duration
    centroids: DataPath | None = None  # a .npy, .safetensors or joblib file, in place of k-means
    max_frames: PositiveInt = 500_000  # that k-means sees
    varied_copies: NonNegativeInt = 0  # of each recording, which k-means draws from too
    precision: Precision | Literal["float16", "int8"] = "auto"
    seed: NonNegativeInt = 0
    listening: ListeningSettings | None = None
    pin_encoder: bool = False  # the codebook names its encoder, in place of holding a copy

    @model_validator(mode="after")
    def _knows_the_layer(self) -> Self:
        if self.centroids and "layer" not in self.model_fields_set:
            raise ValueError("centroids need the `layer` that they were learned on")
        if self.listening and self.listening.layer < self.layer:
            raise ValueError("listening.layer can't come before `layer`")
        return self


@dataclass(frozen=True)
class Codebook:
    """What the other parts need to know of a tokenizer's units, without loading it."""

    num_units: int
    layer: int
    normalize: bool
    encoder_hash: str = ""  # both are empty for units that came from files
    centroids_hash: str = ""
    min_frames: int = 0
    tokenizer: str = "kmeans"
    frame_rate: float = FRAME_RATE
    deduplicate: bool = True
    listening_layer: int | None = None
    listening_sizes: tuple[int, ...] = ()  # the number of units in each level

    @property
    def sizes(self) -> list[int]:
        """The number of units in each of a frame's streams: the main one, then for listening."""
        return [self.num_units, *self.listening_sizes]

    @property
    def fingerprint(self) -> str:
        """The hash that all that is made from these units carries. Added defaults don't count."""
        later = {field.name: field.default for field in fields(self)[5:]}
        return fingerprint(dict(asdict(self).items() - later.items()))

    def with_hashes(self, folder: Path, digest: Callable[[Path], str] = file_fingerprint) -> Self:
        if is_pinned(folder / ENCODER):
            encoder = fingerprint(Pin.read(folder / ENCODER).sha256)
        else:
            encoder = digest(folder / ENCODER / "model.safetensors")
        return replace(self, encoder_hash=encoder, centroids_hash=digest(folder / CENTROIDS))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "codebook.json"
        return parse_as(cls, read_versioned(path, FORMAT_VERSION), path)

    def write(self, folder: Path) -> None:
        write_versioned(folder / "codebook.json", FORMAT_VERSION, asdict(self))

    def verify(self, folder: Path) -> None:
        if self != self.with_hashes(folder, remembered):
            raise ValueError(
                f"{folder} is damaged: the encoder or the centroids are not this codebook's own"
            )


def hop_length(frame_rate: float) -> int:
    """The samples that a vocoder makes of one frame."""
    if SAMPLE_RATE % frame_rate:
        raise ValueError(
            f"a vocoder needs a frame rate that divides {SAMPLE_RATE}, not {frame_rate}"
        )
    return int(SAMPLE_RATE // frame_rate)


def check_same_codebook(fingerprints: dict[str, str]) -> None:
    """Refuse parts from different codebooks, whose units differ even at the same size."""
    if len(set(fingerprints.values())) > 1:
        parts = ", ".join(f"{part} has {value}" for part, value in fingerprints.items())
        raise ValueError(f"these parts come from different codebooks: {parts}")


def check_units(units: list[int], num_units: int) -> None:
    for unit in (min(units), max(units)) if units else ():
        if not 0 <= unit < num_units:
            raise ValueError(f"unit {unit} is outside the codebook, which has 0 to {num_units - 1}")
