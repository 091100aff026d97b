"""The back end for a GPU: transformers' own layers over one static KV cache, as CUDA graphs.

Each token has a slot in that cache, and a sequence is a list of slots. So sequences join, leave and
fork without a copy, and a graph serves whichever are in the batch.
"""

from collections import defaultdict, deque
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from espnet_speechgpt.graphs import Graphed, bucket

NAME = "speechgpt_paged"
FIRST_SLOTS, LEAST_KEYS = 4096, 128
SPARE = 0  # the slot that padding writes to


class _Slots:
    """How many sequences hold each slot."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.holders = nbytes, np.ones(1, np.int32)  # of one slot; `SPARE` is held
        self.dropped = deque[np.ndarray]()  # by any thread, at any time

    def take(self, count: int) -> np.ndarray:
        while self.dropped:
            self.holders[self.dropped.pop()] -= 1
        if (needed := np.count_nonzero(self.holders) + count) > len(self.holders):
            size = bucket(int(needed), FIRST_SLOTS)
            self.holders = np.pad(self.holders, (0, size - len(self.holders)))
        taken = np.flatnonzero(self.holders == 0)[:count]
        self.holders[taken] = 1
        return taken


class _Cache:
    def __init__(self, pool: _Slots, slots: np.ndarray) -> None:
        self._pool, self.slots = pool, slots
        pool.holders[slots] += 1

    @property
    def length(self) -> int:
        return len(self.slots)

    @property
    def nbytes(self) -> int:
        return self.length * self._pool.nbytes

    def copy(self, length: int) -> "_Cache":
        return _Cache(self._pool, self.slots[:length])

    def crop(self, length: int) -> None:
        self._pool.dropped.append(self.slots[length:])
        self.slots = self.slots[:length]

    def __del__(self) -> None:
        self._pool.dropped.append(self.slots)


class _Pages(NamedTuple):
    written: torch.Tensor  # (sequences, new tokens): slots
    read: torch.Tensor  # (sequences, keys): slots, in the order of their positions
    masks: dict[int | None, torch.Tensor]  # (sequences, 1, 1, new tokens, keys), by window


class PagedBackend:
    max_rows, cheap_rows = 2048, 1

    def __init__(self, llm: Any, compiled: bool = False) -> None:
        """Takes over the attention of `llm`, which then runs only through this.

        `compiled` fuses a decoding step's small kernels, after a wait at the first.
        """
        llm.set_attn_implementation(_register())
        self._decoder, config = llm.get_decoder(), llm.config
        self._attentions = [layer.self_attn for layer in self._decoder.layers]
        self._windows = {None, getattr(config, "sliding_window", None)}
        like = llm.get_input_embeddings().weight
        for module in self._attentions:
            module.kv = like.new_zeros(2, 1, config.num_key_value_heads, module.head_dim)
        self._slots = _Slots(sum(module.kv.nbytes for module in self._attentions))
        self._forward = Graphed(self._layers, like.device)
        for layer in self._decoder.layers if compiled else ():
            layer.compile(dynamic=True)

    def new_cache(self) -> _Cache:
        return _Cache(self._slots, np.zeros(0, np.int64))

    def run(self, embeddings: list[torch.Tensor], caches: list[_Cache]) -> list[torch.Tensor]:
        alike = defaultdict[int, list[int]](list)
        for number, (new, own) in enumerate(zip(embeddings, caches, strict=True)):
            own.slots = np.concatenate([own.slots, self._slots.take(len(new))])
            alike[1 if len(new) == 1 else bucket(len(new), 16)].append(number)
        self._grow()
        states: dict[int, torch.Tensor] = {}
        for length, numbers in alike.items():
            batch = [embeddings[n] for n in numbers], [caches[n].slots for n in numbers]
            output = self._forward(*_padded(*batch, length))
            states |= {n: output[row, : len(embeddings[n])] for row, n in enumerate(numbers)}
        return [states[n] for n in range(len(caches))]

    def _grow(self) -> None:
        for module in self._attentions:
            if more := len(self._slots.holders) - module.kv.shape[1]:
                self._forward.clear()
                module.kv = F.pad(module.kv, (0, 0, 0, 0, 0, more))

    def _layers(self, inputs: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        length = inputs.shape[1]
        positions, written, read = places.tensor_split([length, 2 * length], 1)
        back = positions[:, None, None, :, None] - torch.arange(read.shape[1], device=read.device)
        masks = {
            window: torch.where((back >= 0) & (back < (window or 2**31)), 0, -torch.inf).to(inputs)
            for window in self._windows
        }
        with (
            sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
            torch.compiler.set_stance("default" if length == 1 else "force_eager"),
        ):
            return self._decoder(
                inputs_embeds=inputs,
                position_ids=positions,
                attention_mask=places.new_empty(0, 0, 0, 0),  # given a 4-D one, it builds none
                use_cache=False,
                pages=_Pages(written.contiguous(), read.contiguous(), masks),
            ).last_hidden_state


def _padded(
    embeddings: list[torch.Tensor], slots: list[np.ndarray], length: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (the inputs, each row's positions, slots to write and slots to read, side by side)."""
    rows, keys = bucket(len(slots)), bucket(max(map(len, slots)), LEAST_KEYS)
    places = np.full((rows, 2 * length + keys), SPARE)
    for row, new, own in zip(places, map(len, embeddings), slots, strict=False):
        row[:new], row[length:][:new] = np.arange(len(own) - new, len(own)), own[-new:]
        row[2 * length :][: len(own)] = own
    padded = [
        each if len(each) == length else F.pad(each, (0, 0, 0, length - len(each)))
        for each in embeddings
    ]
    return torch.stack(padded + padded[:1] * (rows - len(padded))), torch.from_numpy(places)


def _attend(module: Any, q: Any, k: Any, v: Any, _: Any, pages: _Pages, **options: Any) -> Any:
    """`q`, `k` and `v` are (sequences, heads, new tokens, width)."""
    module.kv[:, pages.written] = torch.stack([k, v]).transpose(2, 3).to(module.kv.dtype)
    keys, values = module.kv[:, pages.read].transpose(2, 3)
    mask, queries = pages.masks[options.get("sliding_window")], q.unflatten(1, (k.shape[1], -1))
    if torch.compiler.is_compiling():
        # As sums, into which the compiler fuses the look-up of the slots.
        scores = (queries[..., None, :].float() * keys[:, :, None, None]).sum(-1)
        shares = (scores * options["scaling"] + mask).softmax(-1)
        output = (shares[..., None] * values[:, :, None, None]).sum(-2).to(v.dtype)
    else:
        mask = mask.expand(-1, -1, queries.shape[2], -1, -1).flatten(2, 3)
        output = F.scaled_dot_product_attention(
            queries.flatten(2, 3), keys, values, mask, scale=options["scaling"]
        )
    return output.reshape(q.shape).transpose(1, 2), None


@cache
def _register() -> str:
    from transformers import AttentionInterface

    AttentionInterface.register(NAME, _attend)
    return NAME
