"""The model folder: `model.json`, `codebook/`, `lm/` and `vocoder/`. It names no outside file."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from espnet_speechgpt.prompt.vocabulary import Layout
from espnet_speechgpt.settings import construct, read_yaml, write_yaml
from espnet_speechgpt.units.codebook import Codebook, check_same_codebook
from espnet_speechgpt.zoo.classes import find_class
from espnet_speechgpt.zoo.manifest import Manifest

if TYPE_CHECKING:
    from espnet_speechgpt.lm.unit_lm import UnitLM
    from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN

GENERATOR = "generator.safetensors"


def assemble(folder: Path, manifest: Manifest, codebook: Path, lm: Path, vocoder: Path) -> None:
    """Fill `folder` from a codebook folder and the output folders of two trainings."""
    manifest.sampling_with({})  # refuses defaults that this model can't use
    of_the_run = shutil.ignore_patterns("record.json", "units.yaml", "log", "jobs", ".*")
    shutil.copytree(codebook, folder / "codebook", ignore=of_the_run)
    shutil.copytree(lm / "model", folder / "lm")
    shutil.copytree(vocoder / "model", folder / "vocoder")
    config = _training_config(lm, "lm", "lm_conf")
    for training_only in ("lora", "base_bits", "attention"):  # the adapter is merged
        config["lm_conf"].pop(training_only, None)
    write_yaml(folder / "lm/config.yaml", config)
    config = _training_config(vocoder, "tts", "tts_conf", "codebook", "num_units", "voices")
    write_yaml(folder / "vocoder/config.yaml", config)
    manifest.write(folder)
    ModelFolder(folder).voice_index(manifest.voice)


def _training_config(output_dir: Path, *keys: str) -> dict[str, Any]:
    config = yaml.safe_load((output_dir / "config.yaml").read_bytes())
    return {key: config[key] for key in keys}


class ModelFolder:
    """Checks that the parts belong together, and loads each when asked."""

    def __init__(self, path: Path) -> None:
        self.manifest = Manifest.read(path)
        self.path = path.resolve()  # `exp/model` may point elsewhere by the time a part loads
        self._vocoder = read_yaml(path / "vocoder/config.yaml")
        self.voices: list[str] = self._vocoder["voices"]
        check_same_codebook(
            {
                "the codebook": Codebook.read(path / "codebook").fingerprint,
                "the LM": Layout.read(path / "lm").codebook,
                "the vocoder": self._vocoder["codebook"],
            }
        )

    def voice_index(self, voice: str | None) -> int:
        voice = self.manifest.voice if voice is None else voice
        if voice not in self.voices:
            raise ValueError(f"unknown voice {voice!r}: the voices are {', '.join(self.voices)}")
        return self.voices.index(voice)

    def load_lm(self, dtype: str) -> "UnitLM":
        config = read_yaml(self.path / "lm/config.yaml")
        conf = config["lm_conf"] | {"backbone": str(self.path / "lm"), "dtype": dtype}
        return construct(find_class("lm", config["lm"]), conf, "lm_conf").eval()

    def load_vocoder(self) -> "UnitHiFiGAN":
        from espnet_speechgpt.artefacts.weights import load_weights

        config = self._vocoder
        sizes = {"idim": config["num_units"], "spks": len(self.voices), "for_training": False}
        vocoder = construct(
            find_class("tts", config["tts"]), config["tts_conf"], "tts_conf", **sizes
        )
        load_weights(vocoder.generator, self.path / "vocoder" / GENERATOR)
        return vocoder.eval()
