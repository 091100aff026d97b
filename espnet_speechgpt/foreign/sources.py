"""What `speechgpt import` is asked to convert. Unless told otherwise, it is the release."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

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


def _unset(description: str) -> Any:
    return Field(None, description=description)


class Sources(Settings):
    parts: list[Literal["units", "vocoder", "lm"]] | None = None
    lm: str | None = _unset(f"a folder or Hub name (default: {RELEASE['lm']})")
    adapter: str | None = _unset(f"a peft adapter (default, without --lm: {RELEASE['adapter']})")
    encoder: str | None = _unset("fairseq's HuBERT or a transformers model (default: mHuBERT)")
    layer: NonNegativeInt | None = _unset(f"of the encoder (default: {RELEASED_LAYER})")
    kmeans: str | None = _unset("joblib, .npy or .safetensors (default: mHuBERT's 1000 units)")
    vocoder: str | None = _unset("CodeHiFiGAN's or ParallelWaveGAN's (default: the released one)")
    vocoder_config: str | None = _unset("default: the config.json or config.yml beside it")
    speakers: Path | None = _unset("a spk2idx file, which names the vocoder's voices")
    durations: Path | None = _unset("a recipe's unit dump, for a vocoder that predicts none")
    base: str | None = _unset("a model or a codebook, to give what is not named here")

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
