"""The back end for any architecture and device: transformers' own layers.

Sequences that run together share one cache, padded on the left so that they end together. It is
put together again only when one joins or leaves.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

type _Layers = Iterable[tuple[torch.Tensor, torch.Tensor]]  # (sequences, heads, tokens, width)


@dataclass(eq=False)
class _Cache:
    """A `KVCache`: the last `length` tokens of one row of a transformers cache."""

    batch: Any
    row: int = 0
    length: int = 0

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in _layers(self.batch))

    def copy(self, length: int) -> "_Cache":
        def own(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[self.row, None].narrow(2, -self.length, length)

        return _Cache(_batch((own(k), own(v)) for k, v in _layers(self.batch)), 0, length)

    def crop(self, length: int) -> None:
        self.batch, self.row, self.length = self.copy(length).batch, 0, length


class ReferenceBackend:
    max_rows, cheap_rows = 2048, 1

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def new_cache(self) -> _Cache:
        return _Cache(_batch(()))

    def run(self, embeddings: list[torch.Tensor], caches: list[_Cache]) -> list[torch.Tensor]:
        # Padding between old and new tokens would shift a sliding window.
        alike = defaultdict[tuple[int, bool], dict[_Cache, torch.Tensor]](dict)
        for new, cache in zip(embeddings, caches, strict=True):
            alike[len(new), not cache.length][cache] = new
        states: dict[_Cache, torch.Tensor] = {}
        for group in alike.values():
            batch, members = _joined(list(group))
            inputs = torch.stack([group[cache] for cache in members])
            lengths = [cache.length + inputs.shape[1] for cache in members]
            width, device = batch.get_seq_length() + inputs.shape[1], inputs.device
            positions = torch.tensor(lengths, device=device)[:, None] - width
            positions = positions + torch.arange(width, device=device)
            output = self._decoder(
                inputs_embeds=inputs,
                position_ids=positions[:, -inputs.shape[1] :],
                attention_mask=positions >= 0,
                cache=batch,
                use_cache=True,
            ).last_hidden_state
            for row, cache in enumerate(members):
                cache.batch, cache.row, cache.length = batch, row, lengths[row]
                states[cache] = output[row]
        return [states[cache] for cache in caches]


def _joined(caches: list[_Cache]) -> tuple[Any, list[_Cache]]:
    """Return (a transformers cache with these sequences alone, the order of its rows)."""
    sources = defaultdict[int, list[_Cache]](list)
    for cache in sorted(caches, key=lambda cache: cache.row):
        sources[id(cache.batch)].append(cache)
    members = [cache for source in sources.values() for cache in source]
    if not (first := _layers(members[0].batch)):
        return _batch(()), members
    if len(sources) == 1 and len(first[0][0]) == len(members):
        return members[0].batch, members
    width, parts = max(cache.length for cache in caches), []
    for source in sources.values():
        rows = torch.tensor([cache.row for cache in source], device=first[0][0].device)
        padding = 0, 0, width - source[0].batch.get_seq_length(), 0  # or less, if negative
        parts.append([[F.pad(t[rows], padding) for t in pair] for pair in _layers(source[0].batch)])
    stacked = (zip(*layer, strict=True) for layer in zip(*parts, strict=True))
    return _batch((torch.cat(keys), torch.cat(values)) for keys, values in stacked), members


def _layers(batch: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(layer.keys, layer.values) for layer in batch.layers]


def _batch(layers: _Layers) -> Any:
    from transformers import DynamicCache

    batch = DynamicCache()  # without a config it keeps what is past a sliding window
    for number, (keys, values) in enumerate(layers):
        batch.update(keys, values, number)
    return batch
