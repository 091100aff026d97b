"""ESPnet has no plugin hook: its registries are dictionaries, read when a parser is built."""

from espnet_speechgpt.zoo.classes import ENTRIES, espnet_registry, find_class


def register() -> None:
    """Add `lm: unit_llm`, `model: speechgpt` and `tts: unit_hifigan` to ESPnet's choices."""
    for key, (_, name, _) in ENTRIES.items():
        espnet_registry(key).classes[name] = find_class(key, name)
