"""Cross-entropy through the LM's head, without ever holding all the logits in float32."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F

ROWS, GPU_ROWS = 1024, 8192  # whose logits exist at once
CACHED_LOGITS, GPU_LOGITS = 1 << 19, 1 << 27  # that go through the softmax at once


def head_loss(
    states: torch.Tensor, heads: Sequence[torch.Tensor], targets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (the sum of the losses, each one without its gradient). `heads` lie end to end."""
    if torch.is_autocast_enabled(device := states.device.type):
        states = states.to(torch.get_autocast_dtype(device))
    return _HeadLoss.apply(targets, torch.is_grad_enabled(), states, *heads)


class _HeadLoss(torch.autograd.Function):
    """The gradients are made in the forward pass, where a chunk's logits are at hand."""

    @staticmethod
    def forward(
        context: Any, targets: torch.Tensor, training: bool, states: torch.Tensor, *heads: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        sizes = list(map(len, heads))
        size, step = sum(sizes), ROWS if states.is_cpu else GPU_ROWS
        weight = states.new_empty(size + -size % 64, states.shape[1])  # a GPU's kernels want that
        for part, head in zip(weight[:size].split(sizes), heads, strict=True):
            part.copy_(head)
        weight[size:] = 0
        losses = states.new_empty(len(states), dtype=torch.float32)
        d_states, d_heads = torch.zeros_like(states), dict[int, torch.Tensor]()
        for start in range(0, len(states), step):
            rows = slice(start, start + step)
            count = len(targets[rows])
            x = F.pad(states[rows], (0, 0, 0, -count % 32))  # a CPU builds a kernel for each shape
            logits = x @ weight.T
            logits[:count, size:] = -torch.inf
            losses[rows] = _losses(logits[:count], targets[rows], training)
            if not training:
                continue
            d_states[rows] = (logits @ weight)[:count]
            for n, (first, stop) in enumerate(pairwise([0, *accumulate(sizes)])):
                if heads[n].requires_grad:
                    left = first // 64 * 64
                    product = logits[:, left : stop + -stop % 64].T @ x
                    product = product[first - left : stop - left]
                    d_heads[n] = d_heads[n].float() + product if start else product
        context.save_for_backward(d_states, *map(d_heads.get, range(len(heads))))
        context.mark_non_differentiable(losses)
        return losses.sum(), losses

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        scaled = (
            None if saved is None else saved.to(torch.float32, copy=True).mul_(gradients[0])
            for saved in context.saved_tensors
        )
        return None, None, *scaled


def _losses(logits: torch.Tensor, targets: torch.Tensor, to_gradients: bool) -> torch.Tensor:
    """Each row's cross-entropy. With `to_gradients`, the row becomes the gradient of that."""
    step = max(1, (CACHED_LOGITS if logits.is_cpu else GPU_LOGITS) // logits.shape[1])
    losses = []
    for part, ids in zip(logits.split(step), targets[:, None].split(step), strict=True):
        log_probs = part.log_softmax(-1, dtype=torch.float32)
        losses.append(-log_probs.gather(1, ids)[:, 0])
        if to_gradients:
            torch.exp(log_probs, out=part)
            part.scatter_(1, ids, (-losses[-1]).expm1()[:, None].to(part))
    return torch.cat(losses)
