"""Attention in packed samples, which spends nothing on the other samples of a row."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

BLOCK = 64  # tokens. Rounding to it leaves few shapes, and a CPU builds a kernel for each


class _Block(NamedTuple):
    queries: slice
    keys: slice
    mask: torch.Tensor  # (queries x group, keys), to add


class Packing:
    """Samples end to end, by their `positions`. All the layers share one."""

    def __init__(self, positions: torch.Tensor) -> None:
        self._positions = positions
        self._starts = [*(positions == 0).nonzero()[:, 0].tolist(), len(positions)]
        self._blocks: dict[tuple, list[_Block]] = {}

    def attend(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int | None
    ) -> torch.Tensor:
        """Each is (tokens, heads, width), and so is the result."""
        attend = self.in_blocks if q.device.type == "cpu" else self.by_sample
        return attend(q, k, v, window)

    def by_sample(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int | None
    ) -> torch.Tensor:
        """Without a mask, so that a GPU can use its flash kernel."""
        lengths, outputs = [end - start for start, end in pairwise(self._starts)], []
        for sample in zip(*(each.split(lengths) for each in (q, k, v)), strict=True):
            mask = None
            if window and (length := len(sample[0])) > window:
                mask = q.new_ones(length, length, dtype=torch.bool).tril().triu(1 - window)
            asking, keys, values = (each.transpose(0, 1)[None] for each in sample)
            output = F.scaled_dot_product_attention(
                asking, keys, values, attn_mask=mask, is_causal=mask is None, enable_gqa=True
            )
            outputs.append(output[0].transpose(0, 1))
        return torch.cat(outputs)

    def in_blocks(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int | None
    ) -> torch.Tensor:
        """As plain matrix products, which a CPU runs several times faster than its flash kernel."""
        key = window, q.shape[1] // k.shape[1], q.dtype
        if key not in self._blocks:
            self._blocks[key] = self._cut(*key)
        return _BlockAttention.apply(q, k, v, self._blocks[key])

    def _cut(self, window: int | None, group: int, dtype: torch.dtype) -> list[_Block]:
        index = torch.arange(len(self._positions))
        oldest = index - self._positions.clamp(max=(window or len(index)) - 1)
        blocks = []
        for start in range(0, len(index), 2 * BLOCK):
            queries = slice(start, start + 2 * BLOCK)
            keys = slice(int(oldest[queries].min()) // BLOCK * BLOCK, queries.stop)
            hidden = (index[keys] < oldest[queries, None]) | (index[keys] > index[queries, None])
            mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, -torch.inf)
            blocks.append(_Block(queries, keys, mask.repeat_interleave(group, 0)))
        return blocks


def _grouped(q: torch.Tensor, groups: int) -> torch.Tensor:
    """(tokens, heads, width) -> (groups, tokens, heads in one, width)."""
    return q.unflatten(1, (groups, -1)).transpose(0, 1)


def _shares(q: torch.Tensor, k: torch.Tensor, block: _Block) -> torch.Tensor:
    asking, scale = q[:, block.queries].flatten(1, 2), q.shape[-1] ** -0.5
    scores = torch.baddbmm(block.mask, asking, k[:, block.keys].mT, alpha=scale)
    return scores.softmax(-1, dtype=q.dtype)


class _BlockAttention(torch.autograd.Function):
    """Computes the shares again for the gradients, so that its memory grows only linearly."""

    @staticmethod
    def forward(
        context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, blocks: list[_Block]
    ) -> torch.Tensor:
        out, q = q.new_empty(q.shape), _grouped(q, k.shape[1]).contiguous()
        k, v = k.transpose(0, 1).contiguous(), v.transpose(0, 1).contiguous()
        for block in blocks:
            target = _grouped(out, len(k))[:, block.queries]
            target.copy_((_shares(q, k, block) @ v[:, block.keys]).view(target.shape))
        context.save_for_backward(q, k, v)
        context.blocks = blocks
        return out

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        q, k, v = context.saved_tensors
        to_q, (to_k, to_v) = q.new_empty(gradients[0].shape), torch.zeros(2, *k.shape)
        from_out = _grouped(gradients[0], len(k)).contiguous()
        for block in context.blocks:
            (queries, keys, _), shares = block, _shares(q, k, block)
            gradient, target = (
                from_out[:, queries].flatten(1, 2),
                _grouped(to_q, len(k))[:, queries],
            )
            to_v[:, keys] += shares.mT @ gradient
            to_scores = torch._softmax_backward_data(gradient @ v[:, keys].mT, shares, -1, q.dtype)
            target.copy_((to_scores @ k[:, keys]).view(target.shape))
            to_k[:, keys] += to_scores.mT @ q[:, queries].flatten(1, 2)
        scale = q.shape[-1] ** -0.5
        return to_q.mul_(scale), to_k.mul_(scale).transpose(0, 1), to_v.transpose(0, 1), None
