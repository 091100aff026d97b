"""The names by which YAML selects our classes, in ESPnet's registries and in a model folder."""

from importlib import import_module
from typing import Any

# YAML key: (the module and name of ESPnet's registry, our entry's name, our class)
ENTRIES = {
    "lm": ("espnet2.tasks.lm:lm_choices", "unit_llm", "lm.unit_lm:UnitLM"),
    "model": ("espnet2.tasks.lm:model_choices", "speechgpt", "lm.espnet_model:SpeechGPTModel"),
    "tts": (
        "espnet2.tasks.gan_tts:tts_choices",
        "unit_hifigan",
        "vocoder.unit_hifigan:UnitHiFiGAN",
    ),
}
# These train elsewhere, so only a model folder names them.
_IMPORTED = {("tts", "parallel_wavegan"): "vocoder.parallel_wavegan:ParallelWaveGAN"}


def _resolve(location: str) -> Any:
    module, name = location.split(":")
    return getattr(import_module(module), name)


def espnet_registry(key: str) -> Any:
    return _resolve(ENTRIES[key][0])


def find_class(key: str, name: str) -> Any:
    """Our own names skip ESPnet's registries, which take seconds to import."""
    _, own_name, location = ENTRIES[key]
    if name == own_name or (key, name) in _IMPORTED:
        return _resolve(f"espnet_speechgpt.{_IMPORTED.get((key, name), location)}")
    return espnet_registry(key).get_class(name)
