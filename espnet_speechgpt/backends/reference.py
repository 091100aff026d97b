"""What a back end does, and the one for any architecture and device: transformers' own layers."""

from typing import Any, Protocol

import torch
from torch.nn.utils.rnn import pad_sequence


class KVCache(Protocol):
    """The keys and values of a batch of sequences."""

    def extend(self, embeddings: list[torch.Tensor]) -> list[torch.Tensor]:
        """Append (tokens, width) to each sequence, and return their last hidden states.

        A back end may leave out the states of a prefix that it had cached.
        """

    def select(self, sequences: list[int]) -> None:
        """Keep these sequences, in this order. One that is listed twice is copied."""

    def crop(self, length: int) -> None:
        """Cut a cache of one sequence back to its first `length` tokens."""


class ReferenceCache:
    """A `KVCache` run by transformers. Sequences are padded on the left, to end together."""

    def __init__(self, decoder: Any, sequences: int) -> None:
        from transformers import DynamicCache

        # Without a config it keeps what is past a sliding window, so it can be cut back.
        self._decoder, self._cache = decoder, DynamicCache()
        self._mask = torch.zeros(sequences, 0, dtype=torch.bool, device=decoder.device)

    def extend(self, embeddings: list[torch.Tensor]) -> list[torch.Tensor]:
        padded = pad_sequence(embeddings, batch_first=True, padding_side="left")
        width = padded.shape[1]
        real = [[False] * (width - len(new)) + [True] * len(new) for new in embeddings]
        self._mask = torch.cat([self._mask, self._mask.new_tensor(real)], 1)
        states = self._decoder(
            inputs_embeds=padded,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
            attention_mask=self._mask,
            cache=self._cache,
            use_cache=True,
        ).last_hidden_state
        return [row[-len(new) :] for row, new in zip(states, embeddings, strict=True)]

    def select(self, sequences: list[int]) -> None:
        self._cache.batch_select_indices(torch.tensor(sequences, device=self._mask.device))
        self._mask = self._mask[sequences]

    def crop(self, length: int) -> None:
        if extra := self._mask.shape[1] - length:
            self._cache.crop(-extra)
            self._mask = self._mask[:, :length]
