"""What `speechgpt import` is asked to convert. Unless told otherwise, it is the release."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from espnet_speechgpt.settings import Settings

_FAIRSEQ = "https://dl.fbaipublicfiles.com"
RELEASE = {
    "encoder": f"{_FAIRSEQ}/hubert/mhubert_base_vp_en_es_fr_it3.pt",
    "kmeans": f"{_FAIRSEQ}/hubert/mhubert_base_vp_en_es_fr_it3_L11_km1000.bin",
    "vocoder": f"{_FAIRSEQ}/fairseq/speech_to_speech/vocoder/code_hifigan/"
    "mhubert_vp_en_es_fr_it3_400k_layer11_km1000_lj/g_00500000",
    "lm": "fnlp/SpeechGPT-7B-cm",
    "adapter": "fnlp/SpeechGPT-7B-com",
}
RELEASED_LAYER = 11
FAIRSEQ_LICENCE = "mit"  # its README extends this to its pre-trained models
PARTS = ("units", "vocoder", "lm")


class Sources(Settings):
    base: str | None = None  # a model or a codebook, which gives what is not named here
    parts: list[Literal["units", "vocoder", "lm"]] | None = None
    encoder: str | None = None
    kmeans: str | None = None
    layer: NonNegativeInt | None = None
    vocoder: str | None = None
    vocoder_config: str | None = None
    speakers: Path | None = None
    durations: Path | None = None
    lm: str | None = None
    adapter: str | None = None

    def wants(self, part: str) -> bool:
        return self.parts is None or part in self.parts

    def completed(self) -> "Sources":
        """Refuses options that would do nothing, and fills in the release's files."""
        given = {name for name, value in self if value is not None}
        unused = {"encoder", "kmeans", "layer"} if self.base else set()
        if not self.wants("vocoder") or (self.base and not self.vocoder):
            unused |= {"vocoder", "vocoder_config", "speakers", "durations"}
        if not self.wants("lm") or (self.base and not self.lm):
            unused |= {"lm", "adapter"}
        for name in sorted(given & unused):
            raise ValueError(f"--{name.replace('_', '-')} has no use with this --base or --parts")
        if self.base:
            return self
        release: dict[str, object] = {**RELEASE, "layer": RELEASED_LAYER}
        if self.lm:  # the released adapter is for the released LM
            unused.add("adapter")
        return self.model_copy(update={n: release[n] for n in release.keys() - given - unused})
