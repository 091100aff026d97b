"""What the decoder asks of an LM, and the plain way to answer: through transformers' layers."""

from typing import TYPE_CHECKING, Protocol

import torch

from espnet_speechgpt.prompt.template import Template

if TYPE_CHECKING:
    from espnet_speechgpt.lm.unit_lm import UnitLM


class Cache(Protocol):
    """The keys and values of a batch of streams."""

    def read(self, ids: list[list[int]]) -> list[torch.Tensor]:
        """Add to each stream. Returns the hidden states, of at least the units and the last id."""

    def keep(self, streams: list[int]) -> None:
        """One that is named twice becomes two."""

    def crop(self, length: int) -> None:
        """Of a single stream."""


class Runner(Protocol):
    template: Template
    max_positions: int

    def new_cache(self, streams: int) -> Cache: ...

    def logits(self, states: torch.Tensor, first: int = 0) -> torch.Tensor:
        """On the CPU, for the ids from `first` on."""


class PlainRunner:
    def __init__(self, lm: "UnitLM") -> None:
        self._lm, self.template = lm, lm.template
        self.max_positions: int = lm.llm.config.max_position_embeddings

    def new_cache(self, streams: int) -> Cache:
        return _PaddedCache(self._lm, streams)

    def logits(self, states: torch.Tensor, first: int = 0) -> torch.Tensor:
        return self._lm.logits(states, first).cpu()


class _PaddedCache:
    """Padded on the left, so that all the streams end together."""

    def __init__(self, lm: "UnitLM", streams: int) -> None:
        self._lm, self._cache = lm, lm.new_cache()
        self._mask = torch.zeros(streams, 0, dtype=torch.bool, device=next(lm.parameters()).device)

    def read(self, ids: list[list[int]]) -> list[torch.Tensor]:
        width = max(map(len, ids))
        padded = torch.tensor([[-1] * (width - len(r)) + r for r in ids], device=self._mask.device)
        self._mask = torch.cat([self._mask, padded >= 0], 1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:]
        states = self._lm.hidden_states(padded.clamp(min=0), positions, self._mask, self._cache)
        return [row[-len(new) :] for row, new in zip(states, ids, strict=True)]

    def keep(self, streams: list[int]) -> None:
        self._cache.batch_select_indices(torch.tensor(streams, device=self._mask.device))
        self._mask = self._mask[streams]

    def crop(self, length: int) -> None:
        if extra := self._mask.shape[1] - length:
            self._cache.crop(-extra)
            self._mask = self._mask[:, :length]
