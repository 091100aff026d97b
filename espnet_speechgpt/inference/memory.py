"""The LM's key-value cache, which a conversation keeps from one turn to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from espnet_speechgpt.inference.runner import Cache, Runner


class Memory:
    cache: "Cache"

    def __init__(self) -> None:
        self._ids: list[int] = []  # that the cache's first stream holds
        self.prompt_tokens = 0  # of the latest turn
        self.reused_tokens = 0  # of those

    def rewind(self, prompts: Sequence[list[int]], runner: "Runner") -> None:
        """Keep only the text that the prompt starts with too. A speller needs units read anew."""
        known, self._ids = self._ids, []
        shared, units = 0, runner.template.vocabulary.unit_ids
        for held, id in zip(known, prompts[0][:-1], strict=False):
            if held != id or id in units:
                break
            shared += 1
        if shared:
            self.cache.crop(shared)
        else:
            self.cache = runner.new_cache(len(prompts))
        self._ids = known[:shared]
        self.prompt_tokens, self.reused_tokens = len(prompts[0]), shared

    def read(self, ids: list[list[int]]) -> list["torch.Tensor"]:
        known, self._ids = self._ids, []  # Ctrl-C could leave the layers' caches unequal
        states = self.cache.read(ids)
        self._ids = known + ids[0]
        return states
