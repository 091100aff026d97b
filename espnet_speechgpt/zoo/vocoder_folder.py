"""A vocoder in a model folder: `config.yaml` and `generator.safetensors`.

Fine-tuning on a new voice would spoil the old ones, so they keep their vocoder, in `earlier/`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PositiveInt

from espnet_speechgpt.artefacts.versioned import check_version
from espnet_speechgpt.settings import Settings, construct, read_yaml, write_yaml
from espnet_speechgpt.zoo.classes import find_class

if TYPE_CHECKING:
    from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN

FORMAT_VERSION = 1
CONFIG, GENERATOR, EARLIER = "config.yaml", "generator.safetensors", "earlier"


class VocoderConfig(Settings):
    tts: str
    tts_conf: dict[str, Any]
    codebook: str  # the fingerprint
    num_units: PositiveInt
    voices: list[str] = Field(min_length=1)

    def write(self, folder: Path) -> None:
        write_yaml(folder / CONFIG, {"format_version": FORMAT_VERSION, **self.model_dump()})

    def build(self) -> "UnitHiFiGAN":
        """The vocoder, without its weights or discriminators."""
        sizes = {"idim": self.num_units, "spks": len(self.voices), "for_training": False}
        return construct(find_class("tts", self.tts), self.tts_conf, "tts_conf", **sizes).eval()


class VocoderFolder:
    def __init__(self, path: Path) -> None:
        self.path, values = path, read_yaml(path / CONFIG)
        check_version(values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path / CONFIG)
        self.config = VocoderConfig.parse(values, path / CONFIG)
        earlier = VocoderFolder(path / EARLIER).speakers if (path / EARLIER).is_dir() else {}
        # For each voice, the vocoder that speaks it and its number there.
        self.speakers: dict[str, tuple[VocoderFolder, int]] = earlier | {
            voice: (self, number) for number, voice in enumerate(self.config.voices)
        }

    def load(self) -> "UnitHiFiGAN":
        from espnet_speechgpt.artefacts.weights import load_weights

        vocoder = self.config.build()
        load_weights(vocoder.generator, self.path / GENERATOR)
        return vocoder
