"""SpeechGPT as an ESPnet plugin. Importing the package loads neither torch nor ESPnet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espnet_speechgpt.engine.conversation import Conversation
    from espnet_speechgpt.engine.reply import Event, Reply
    from espnet_speechgpt.engine.speechgpt import SpeechGPT
    from espnet_speechgpt.zoo.classes import register

__all__ = ["Conversation", "Event", "Reply", "SpeechGPT", "register"]

_HOMES = {
    "Conversation": "engine.conversation",
    "Event": "engine.reply",
    "Reply": "engine.reply",
    "SpeechGPT": "engine.speechgpt",
    "register": "zoo.classes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
