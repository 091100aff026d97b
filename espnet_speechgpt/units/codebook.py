"""A codebook folder: the encoder up to its layer, the k-means centroids, and what ties them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint, fingerprint, remembered
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.settings import DataPath, Precision, Settings, parse_as

FORMAT_VERSION = 1
ENCODER = "encoder"
CENTROIDS = "centroids.safetensors"


class UnitSettings(Settings):
    encoder: str = "facebook/hubert-base-ls960"
    layer: NonNegativeInt = 9
    normalize: bool | None = None  # the waveform; by default, as the checkpoint says
    min_frames: NonNegativeInt = 0  # a shorter clip is heard in the middle of that much silence
    num_units: PositiveInt = 500
    centroids: DataPath | None = None  # a .npy, .safetensors or joblib file, in place of k-means
    max_frames: PositiveInt = 500_000  # that k-means sees, at 50 a second
    precision: Precision = "auto"
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _knows_the_layer(self) -> Self:
        if self.centroids and "layer" not in self.model_fields_set:
            raise ValueError("centroids need the `layer` that they were learned on")
        return self


@dataclass(frozen=True)
class Codebook:
    num_units: int
    layer: int
    normalize: bool
    encoder_hash: str
    centroids_hash: str
    min_frames: int = 0

    @property
    def fingerprint(self) -> str:
        """Carried by everything made from these units."""
        values = asdict(self)
        if not self.min_frames:  # as for a `codebook.json` that doesn't state it
            del values["min_frames"]
        return fingerprint(values)

    @classmethod
    def describe(
        cls, folder: Path, num_units: int, layer: int, normalize: bool, min_frames: int = 0
    ) -> Self:
        return cls(num_units, layer, normalize, *_hashes(folder), min_frames)

    @classmethod
    def outside(cls, settings: UnitSettings) -> Self:
        """Stands for whatever made units that came from files. It can't turn audio into units."""
        return cls(settings.num_units, settings.layer, False, "", "")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "codebook.json"
        return parse_as(cls, read_versioned(path, FORMAT_VERSION), path)

    def write(self, folder: Path) -> None:
        write_versioned(folder / "codebook.json", FORMAT_VERSION, asdict(self))

    def verify(self, folder: Path) -> None:
        if (self.encoder_hash, self.centroids_hash) != _hashes(folder, remembered):
            raise ValueError(
                f"{folder} is damaged: the encoder or the centroids are not this codebook's own"
            )


def _hashes(folder: Path, digest: Callable[[Path], str] = file_fingerprint) -> tuple[str, str]:
    return digest(folder / ENCODER / "model.safetensors"), digest(folder / CENTROIDS)


def check_same_codebook(fingerprints: dict[str, str]) -> None:
    """Unit 7 of one codebook means nothing in another, even one of the same size."""
    if len(set(fingerprints.values())) > 1:
        parts = ", ".join(f"{part} has {value}" for part, value in fingerprints.items())
        raise ValueError(f"these parts come from different codebooks: {parts}")


def check_units(units: list[int], num_units: int) -> None:
    for unit in (min(units), max(units)) if units else ():
        if not 0 <= unit < num_units:
            raise ValueError(f"unit {unit} is outside the codebook, which has 0 to {num_units - 1}")
