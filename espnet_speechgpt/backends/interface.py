"""What a back end does: embeddings in, hidden states out, for any mix of sequences."""

from typing import Any, Protocol, Self

import torch


class KVCache(Protocol):
    """The keys and values of one sequence."""

    @property
    def length(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def copy(self, length: int) -> Self:
        """A cache of its own with the first `length` tokens."""

    def crop(self, length: int) -> None:
        """Forget all but the first `length` tokens."""


class Backend(Protocol):
    max_rows: int  # prompt tokens in one step, which the sequences that are decoding wait for
    cheap_rows: int  # tokens that a step takes in hardly more time than one

    def new_cache(self) -> KVCache: ...

    def run(self, embeddings: list[torch.Tensor], caches: list[Any]) -> list[torch.Tensor]:
        """Append (tokens, width) to each sequence, and return their last hidden states."""
