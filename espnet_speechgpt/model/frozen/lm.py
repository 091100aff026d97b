"""The frozen way's model, which training and decoding both use."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from espnet_speechgpt.artefacts.pinned import Pin, resolve
from espnet_speechgpt.artefacts.pretrained import load_pretrained, read_config
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.model.architectures import check_backbone, context_length, finish_logits
from espnet_speechgpt.prompt.chat import ChatTemplate


class Backbone:
    """A pretrained LLM's files. `name` is for messages."""

    def __init__(self, folder: Path, name: str, adapter: Adapter | None = None) -> None:
        self.folder, self.name, self.adapter = folder, name, adapter
        self.config = read_config(folder).get_text_config()
        check_backbone(self.config, name)
        self.chat = ChatTemplate(folder, name)

    @classmethod
    def pinned(cls, folder: Path, adapter: Adapter | None = None) -> "Backbone":
        return cls(resolve(folder), Pin.read(folder).name, adapter)

    @torch.no_grad()
    def load(self, dtype: torch.dtype, device: torch.device) -> Any:
        """The transformers model, frozen, with the adapter merged into this copy of it."""
        from transformers import AutoModelForCausalLM

        llm = load_pretrained(AutoModelForCausalLM, self.folder, dtype=dtype, device_map=device)
        if self.adapter:
            weights = dict(llm.named_parameters())
            self.adapter.check_fits(weights)
            for name in self.adapter.targets:
                weights[name].copy_(self.adapter.applied(name, weights[name].cpu()))
        return llm.eval().requires_grad_(False)


class FrozenLM(nn.Module):
    """An unpatched causal LM under its own chat template. `llm` may be a back end's stand-in."""

    def __init__(self, backbone: Backbone, llm: Any) -> None:
        super().__init__()
        self.llm, self.chat, self._config = llm, backbone.chat, backbone.config
        self.width, self.context_length = self._config.hidden_size, context_length(self._config)
        self.table_size: int = self._config.vocab_size

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        """(...) -> (..., width)."""
        return self.llm.get_input_embeddings()(ids)

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        """(..., width) -> (..., vocabulary)."""
        return finish_logits(self.llm.get_output_embeddings()(states), self._config)

    def hidden_states(
        self, ids: list[list[int]], added: list[torch.Tensor] | None = None
    ) -> list[torch.Tensor]:
        """Each sequence's last states, without a cache. `added` goes onto its first embeddings."""
        rows = [self.embed(torch.tensor(each, device=self.llm.device)) for each in ids]
        for row, more in zip(rows, added or [], strict=False):
            row[: len(more)] += more.to(row.dtype)
        # No token attends to the padding after it.
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        states = self.llm.get_decoder()(inputs_embeds=padded, use_cache=False).last_hidden_state
        return [row[: len(each)] for row, each in zip(states, ids, strict=True)]
