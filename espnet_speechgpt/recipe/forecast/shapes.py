"""The sizes of a pretrained model, from its `config.json` alone."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from espnet_speechgpt.artefacts.hub import Tag
from espnet_speechgpt.artefacts.pinned import CONFIG, Pin, is_pinned


class Unknown(Exception):
    """What keeps a cost from being estimated."""


class Shape(NamedTuple):
    width: int
    layers: int
    feed_forward: int
    vocabulary: int
    is_whisper: bool
    key_share: float  # of the query heads that have keys and values of their own

    @classmethod
    def of(cls, name: str | Path) -> Self:
        """Of a folder, a pinned one, or a Hub name whose config is in the cache."""
        config = _config(name)

        def stated(*names: str) -> int:
            return next((config[name] for name in names if config.get(name)), 0)

        width, heads = stated("hidden_size", "d_model"), stated("num_attention_heads") or 1
        return cls(
            width,
            stated("num_hidden_layers", "encoder_layers"),
            stated("intermediate_size", "encoder_ffn_dim") or 4 * width,
            stated("vocab_size"),
            config.get("model_type") == "whisper",
            (stated("num_key_value_heads") or heads) / heads,
        )

    def in_layers(self, gated: bool = False) -> float:
        """The weights of all its layers. An LLM's feed-forward is gated."""
        attention = 2 * self.width * (1 + self.key_share)
        return self.layers * self.width * (attention + (2 + gated) * self.feed_forward)

    @property
    def in_llm(self) -> float:
        """An LLM's weights, with one table of tokens."""
        return self.in_layers(gated=True) + self.vocabulary * self.width


def _config(name: str | Path) -> dict:
    from huggingface_hub import try_to_load_from_cache

    folder, tag = Path(name).expanduser(), Tag.parse(str(name))
    if is_pinned(folder):
        tag = Tag((pinned := Pin.read(folder)).name, pinned.revision)
    path = folder / CONFIG
    if tag and not path.exists():
        path = Path(str(try_to_load_from_cache(tag.repo, CONFIG, revision=tag.revision)))
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    raise Unknown(f"the size of {name} is unknown")
