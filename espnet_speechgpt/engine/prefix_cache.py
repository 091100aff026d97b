"""The KV cache that a conversation keeps from one turn to the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from espnet_speechgpt.backends.reference import KVCache
    from espnet_speechgpt.engine.runner import ModelRunner


class PrefixCache:
    kv: "KVCache"

    def __init__(self) -> None:
        self._ids: list[int] = []  # that the cache's first sequence holds
        self.prompt_tokens = 0  # of the latest turn
        self.reused_tokens = 0  # of those

    def prefill(self, prompts: Sequence[list[int]], runner: "ModelRunner") -> list["torch.Tensor"]:
        """Run the prompts, less the text that is cached. Units run anew: CTC needs their states."""
        cached, self._ids, self._runner = self._ids, [], runner
        shared, units = 0, runner.template.vocabulary.unit_ids
        for old, new in zip(cached, prompts[0][:-1], strict=False):
            if old != new or new in units:
                break
            shared += 1
        if shared:
            self.kv.crop(shared)
        else:
            self.kv = runner.new_cache(len(prompts))
        self._ids = cached[:shared]
        self.prompt_tokens, self.reused_tokens = len(prompts[0]), shared
        return self.extend([prompt[shared:] for prompt in prompts])

    def extend(self, ids: list[list[int]]) -> list["torch.Tensor"]:
        cached, self._ids = self._ids, []  # Ctrl-C could leave the layers' caches unequal
        states = self._runner.run(self.kv, ids)
        self._ids = cached + ids[0]
        return states
