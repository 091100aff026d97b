"""The names by which YAML selects our classes, in ESPnet's registries and in a model folder."""

from pkgutil import resolve_name
from typing import Any

# By YAML key: ESPnet's registry, and our classes. ParallelWaveGAN's only come from an import.
REGISTRIES = {"lm": "lm:lm_choices", "model": "lm:model_choices", "tts": "gan_tts:tts_choices"}
TRAINABLE = {
    ("lm", "unit_llm"): "model.speech_lm:SpeechLM",
    ("model", "speechgpt"): "model.objective:SpeechGPTModel",
    ("tts", "unit_hifigan"): "vocoder.unit_hifigan:UnitHiFiGAN",
}
_OURS = TRAINABLE | {("tts", "parallel_wavegan"): "vocoder.parallel_wavegan:ParallelWaveGAN"}


def find_class(key: str, name: str) -> Any:
    """The class that a YAML key names. Ours skip ESPnet's registries, which import slowly."""
    if (key, name) in _OURS:
        return resolve_name(f"espnet_speechgpt.{_OURS[key, name]}")
    return resolve_name(f"espnet2.tasks.{REGISTRIES[key]}").get_class(name)


def register() -> None:
    """Add `lm: unit_llm`, `model: speechgpt` and `tts: unit_hifigan` to ESPnet's choices."""
    # ESPnet has no plugin hook: its registries are dictionaries, read when a parser is built.
    for key, name in TRAINABLE:
        resolve_name(f"espnet2.tasks.{REGISTRIES[key]}").classes[name] = find_class(key, name)
