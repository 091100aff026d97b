"""The model folder: `model.json`, `codebook/`, `lm/`, `vocoder/` and, after LoRA, `adapter/`.

It names no outside file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espnet_speechgpt.prompt.vocabulary import Layout
from espnet_speechgpt.settings import Settings, read_yaml
from espnet_speechgpt.tokenizer.codebook import ENCODER, Codebook, check_same_codebook
from espnet_speechgpt.zoo.contents import ADAPTER, CODEBOOK, LM, VOCODER, check_contents
from espnet_speechgpt.zoo.integrity import damage_in, layers_left_over
from espnet_speechgpt.zoo.manifest import Manifest
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder


class LmConfig(Settings):
    """`lm/config.yaml`: the class that runs the LM, and its arguments."""

    lm: str
    lm_conf: dict[str, Any]


class Parts:
    """A model folder that may lack its LM or its vocoder. Checks what it has."""

    def __init__(self, path: Path) -> None:
        check_contents(path, path)
        self.path = path.resolve()  # `exp/model` may point elsewhere by the time a part loads
        self.codebook = Codebook.read(path / CODEBOOK)
        fingerprints = {"the codebook": self.codebook.fingerprint}
        if self.has(LM):
            fingerprints["the LM"] = Layout.read(path / LM).codebook
        if self.has(VOCODER):
            fingerprints["the vocoder"] = VocoderFolder(path / VOCODER).config.codebook
        check_same_codebook(fingerprints)
        self.codebook.verify(path / CODEBOOK)
        if fault := next(self._damage(), None):
            raise ValueError(f"{path} is damaged: {fault}")

    def _damage(self) -> Iterator[str]:
        for part in filter(self.has, (LM, VOCODER, ADAPTER)):
            yield from damage_in(self.path / part, may_be_zero=part == ADAPTER)
        for part in filter(self.has, (LM, f"{CODEBOOK}/{ENCODER}")):
            yield from layers_left_over(self.path / part)

    def has(self, part: str) -> bool:
        return (self.path / part).is_dir()

    def require(self, part: str) -> Path:
        if not self.has(part):
            raise ValueError(f"{self.path} holds only parts of a model, and has no {part}/")
        return self.path / part


class ModelFolder(Parts):
    """A model folder that has all its parts."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.require(LM)
        self.lm_config = LmConfig.parse(read_yaml(config := path / LM / "config.yaml"), config)
        self.manifest = Manifest.read(path)
        self.vocoder = VocoderFolder(self.require(VOCODER))
        self.voices = self.manifest.voices or list(self.vocoder.speakers)
        if unknown := set(self.voices) - set(self.vocoder.speakers):
            raise ValueError(f"voices: the vocoder of {path} has no speaker {min(unknown)!r}")

    def voice_index(self, voice: str | None) -> int:
        voice = (self.manifest.voice or self.voices[0]) if voice is None else voice
        if voice not in self.voices:
            raise ValueError(f"unknown voice {voice!r}: the voices are {', '.join(self.voices)}")
        return self.voices.index(voice)
