"""Cross-entropy through the LM's head, without ever holding all the logits in float32."""

from typing import Any

import torch
import torch.nn.functional as F

ROWS = 1024  # whose logits exist at once
CACHED_LOGITS = 1 << 19  # that a CPU takes through the softmax at once


def head_loss(
    states: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The sum of the losses, and each one without its gradient."""
    wanted = [torch.is_grad_enabled() and each.requires_grad for each in (states, weight)]
    return _HeadLoss.apply(states, weight, targets, *wanted)


class _HeadLoss(torch.autograd.Function):
    """The gradients are made in the forward pass, where a chunk's logits are at hand."""

    @staticmethod
    def forward(
        context: Any,
        states: torch.Tensor,
        weight: torch.Tensor,
        targets: torch.Tensor,
        *wanted: bool,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rounded, losses = (
            weight.to(states.dtype),
            states.new_empty(len(states), dtype=torch.float32),
        )
        to_states, to_weight = torch.zeros_like(states), None
        for start in range(0, len(states), ROWS):
            rows = slice(start, start + ROWS)
            count = len(targets[rows])
            x = F.pad(states[rows], (0, 0, 0, -count % 32))  # a CPU builds a kernel for each shape
            logits = x @ rounded.T
            losses[rows] = _losses(logits[:count], targets[rows], any(wanted))
            if wanted[0]:
                to_states[rows] = (logits @ rounded)[:count]
            if wanted[1]:
                to_weight = logits.T @ x if to_weight is None else to_weight.float() + logits.T @ x
        context.save_for_backward(to_states, to_weight)
        context.mark_non_differentiable(losses)
        return losses.sum(), losses

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        scaled = (
            None if saved is None else saved.to(torch.float32, copy=True).mul_(gradients[0])
            for saved in context.saved_tensors
        )
        return *scaled, None, None, None


def _losses(logits: torch.Tensor, targets: torch.Tensor, to_gradients: bool) -> torch.Tensor:
    """With `to_gradients`, each row of `logits` becomes the gradient of its loss."""
    step = max(1, CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
    losses = []
    for part, wanted in zip(logits.split(step), targets[:, None].split(step), strict=True):
        log_shares = part.log_softmax(-1, dtype=torch.float32)
        losses.append(-log_shares.gather(1, wanted)[:, 0])
        if to_gradients:
            part.copy_(log_shares.exp_().scatter_(1, wanted, (-losses[-1]).expm1()[:, None]))
    return torch.cat(losses)
