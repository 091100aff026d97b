"""Attention within packed samples, as a function for transformers' `AttentionInterface`."""

from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.functional import scaled_dot_product_attention as sdpa

NAME = "speechgpt_packed"
BLOCK = 64  # tokens. Rounding to it leaves few shapes, and a CPU builds a kernel for each


def _has_flash(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@cache
def register() -> str:
    """Return the `attn_implementation`. Without a `Packing` it is transformers' own `sdpa`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    def attend(module: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> Any:
        if (packing := options.get("packing")) is None:
            return AttentionInterface()["sdpa"](module, q, k, v, mask, **options)
        q, k, v = (each[0].transpose(0, 1).to(v.dtype) for each in (q, k, v))
        output = packing.attend(q, k, v, options["scaling"], options.get("sliding_window"))
        return output[None], None

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
    return NAME


def inputs(ids: torch.Tensor, positions: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
    """Return (the ids as (1, whole blocks), the backbone's other arguments)."""
    filler = torch.arange(-len(ids) % BLOCK)  # one more sample
    positions = torch.cat([positions.cpu(), filler])
    return F.pad(ids, (0, len(filler)))[None], {
        "position_ids": positions[None].to(ids.device, non_blocking=True),
        "attention_mask": ids.new_empty(0, 0, 0, 0),  # given a 4-D one, transformers builds none
        "packing": Packing(positions, ids.device),
    }


class _Block(NamedTuple):
    queries: slice
    keys: slice
    mask: torch.Tensor  # (queries x group, keys), to add


class Packing:
    """Where the samples lie in a run of tokens, by their `positions`. All the layers share one."""

    def __init__(self, positions: torch.Tensor, device: torch.device) -> None:
        """`positions` is on the CPU, so that a GPU is not waited for."""
        self._positions, self._blocks = positions, dict[tuple, list[_Block]]()
        self._starts = (positions == 0).nonzero()[1:, 0].tolist()
        bounds = torch.tensor([0, *self._starts, len(positions)], dtype=torch.int32)
        self._bounds, self._longest = bounds.to(device, non_blocking=True), int(positions.max()) + 1
        self._has_flash = _has_flash(device)

    def attend(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, window: int | None
    ) -> torch.Tensor:
        """Causal attention. Each tensor is (tokens, heads, width), and so is the result."""
        if q.is_cpu:
            return self.in_blocks(q, k, v, scale, window)
        is_flash = self._has_flash and q.dtype != torch.float32 and q.shape[2] % 8 == 0
        return (self.at_once if is_flash else self.by_sample)(q, k, v, scale, window)

    def at_once(self, q: Any, k: Any, v: Any, scale: float, window: int | None) -> torch.Tensor:
        """FlashAttention's kernel for variable lengths.

        Through `torch.nn.attention.varlen`, an H100 gets cuDNN, which plans again for each shape.
        """
        sizes = self._bounds, self._bounds, self._longest, self._longest
        reach = {"window_size_left": window - 1, "window_size_right": 0} if window else {}
        attend = torch.ops.aten._flash_attention_forward
        return attend(q, k, v, *sizes, 0.0, True, False, scale=scale, **reach)[0]

    def by_sample(self, q: Any, k: Any, v: Any, scale: float, window: int | None) -> torch.Tensor:
        """One call for each sample: for float32, and for a GPU without FlashAttention."""
        outputs = []
        for sample in zip(*(x.tensor_split(self._starts) for x in (q, k, v)), strict=True):
            length, mask = len(sample[0]), None
            if window and length > window:
                mask = q.new_ones(length, length, dtype=torch.bool).tril().triu(1 - window)
            q, k, v = (x.transpose(0, 1)[None] for x in sample)
            outputs.append(sdpa(q, k, v, mask, 0, mask is None, scale=scale, enable_gqa=True)[0])
        return torch.cat(outputs, 1).transpose(0, 1)

    def in_blocks(self, q: Any, k: Any, v: Any, scale: float, window: int | None) -> torch.Tensor:
        """Plain matrix products, which a CPU runs several times faster than its flash kernel."""
        if (key := (window, q.shape[1] // k.shape[1], q.dtype)) not in self._blocks:
            self._blocks[key] = self._cut(*key)
        return _BlockAttention.apply(q, k, v, scale, self._blocks[key])

    def _cut(self, window: int | None, group: int, dtype: torch.dtype) -> list[_Block]:
        index = torch.arange(len(self._positions))
        oldest = index - self._positions.clamp(max=(window or len(index)) - 1)
        blocks = []
        for start in range(0, len(index), 2 * BLOCK):
            queries = slice(start, start + 2 * BLOCK)
            keys = slice(int(oldest[queries].min()) // BLOCK * BLOCK, queries.stop)
            hidden = (index[keys] < oldest[queries, None]) | (index[keys] > index[queries, None])
            mask = torch.where(hidden, -torch.inf, 0).to(dtype)
            blocks.append(_Block(queries, keys, mask.repeat_interleave(group, 0)))
        return blocks


def _grouped(q: torch.Tensor, groups: int) -> torch.Tensor:
    """(tokens, heads, width) -> (groups, tokens, heads in one, width)."""
    return q.unflatten(1, (groups, -1)).transpose(0, 1)


def _weights(q: torch.Tensor, k: torch.Tensor, scale: float, block: _Block) -> torch.Tensor:
    queries = q[:, block.queries].flatten(1, 2)
    scores = torch.baddbmm(block.mask, queries, k[:, block.keys].mT, alpha=scale)
    return scores.softmax(-1, dtype=q.dtype)


class _BlockAttention(torch.autograd.Function):
    """Computes the attention weights again for the gradients, so that memory grows linearly."""

    @staticmethod
    def forward(
        context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, blocks: Any
    ) -> torch.Tensor:
        out, q = q.new_empty(q.shape), _grouped(q, k.shape[1]).contiguous()
        k, v = k.transpose(0, 1).contiguous(), v.transpose(0, 1).contiguous()
        for block in blocks:
            target = _grouped(out, len(k))[:, block.queries]
            target.copy_((_weights(q, k, scale, block) @ v[:, block.keys]).view(target.shape))
        context.save_for_backward(q, k, v)
        context.scale, context.blocks = scale, blocks
        return out

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        (q, k, v), scale = context.saved_tensors, context.scale
        d_q, (d_k, d_v) = q.new_empty(gradients[0].shape), torch.zeros(2, *k.shape, device=k.device)
        d_out = _grouped(gradients[0], len(k)).contiguous()
        for block in context.blocks:
            (queries, keys, _), weights = block, _weights(q, k, scale, block)
            gradient, target = d_out[:, queries].flatten(1, 2), _grouped(d_q, len(k))[:, queries]
            d_v[:, keys] += weights.mT @ gradient
            d_scores = torch._softmax_backward_data(gradient @ v[:, keys].mT, weights, -1, q.dtype)
            target.copy_((d_scores @ k[:, keys]).view(target.shape))
            d_k[:, keys] += d_scores.mT @ q[:, queries].flatten(1, 2)
        return d_q.mul_(scale), d_k.mul_(scale).transpose(0, 1), d_v.transpose(0, 1), None, None
