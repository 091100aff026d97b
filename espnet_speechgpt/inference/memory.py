"""The LM's key-value cache, which a conversation keeps from one turn to the next."""

from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from espnet_speechgpt.lm.unit_lm import UnitLM


class Memory:
    def __init__(self) -> None:
        self.cache: Any = None
        self._ids: list[int] = []  # that the cache's first row holds
        self.prompt_tokens = 0  # of the latest turn
        self.reused_tokens = 0  # of those

    def rewind(self, prompt: list[int], lm: "UnitLM") -> None:
        """Keep only the text that `prompt` starts with too. A speller needs units read anew."""
        known, self._ids = self._ids, []
        shared, units = 0, lm.template.vocabulary.unit_ids
        for held, id in zip(known, prompt[:-1], strict=False):
            if held != id or id in units:
                break
            shared += 1
        if shared:
            self.cache.crop(shared - len(known))
        else:
            self.cache = lm.new_cache()
        self._ids = known[:shared]
        self.prompt_tokens, self.reused_tokens = len(prompt), shared

    def read(self, ids: torch.Tensor, mask: torch.Tensor, lm: "UnitLM") -> torch.Tensor:
        """The hidden states of new `ids`. `mask` covers the cached ones too."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        known, self._ids = self._ids, []  # Ctrl-C could leave the layers' caches unequal
        states = lm.hidden_states(ids, positions, mask, self.cache)
        self._ids = known + ids[0].tolist()
        return states
