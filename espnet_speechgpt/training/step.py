"""One update, on every rank: a pass over each micro-batch, then the optimisers."""

import math
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Any

import torch

from espnet_speechgpt.artefacts.weights import full_tensor
from espnet_speechgpt.devices import autocast, pick_dtype
from espnet_speechgpt.training.batches import Batch, MicroBatch
from espnet_speechgpt.training.means import Means
from espnet_speechgpt.training.options import StepOptions
from espnet_speechgpt.training.parallel import accumulating, averaging_gradients
from espnet_speechgpt.training.ranks import Ranks

type Loss = tuple[torch.Tensor, dict[str, torch.Tensor]]  # a mean, and statistics


class Outcome(Enum):
    UPDATED = auto()
    NOT_FINITE = auto()
    STOPPED = auto()


class Stepper:
    """Runs training steps and validations, with a `StepTrainer`'s `losses` and `weight`."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizers: list[torch.optim.Optimizer],
        losses: Callable[[Any, Batch, int, Any], Iterator[Loss]],
        weight: Callable[[Batch], int],
        options: StepOptions,
        ranks: Ranks,
    ) -> None:
        self.model, self._parallel = model, averaging_gradients(model, ranks)
        self._losses, self._weight = losses, weight
        self.optimizers, self.options, self.ranks = optimizers, options, ranks
        self._peaks = [group["lr"] for group in self._groups()]

    @property
    def rate(self) -> float:
        return self._groups()[0]["lr"]

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def train(
        self, step: int, parts: list[MicroBatch], means: Means, stop: Callable[[], bool]
    ) -> Outcome:
        """Take one step. Unless it updates, it leaves the model and `means` as they were."""
        self.model.train()
        buffers = [buffer.clone() for buffer in self.model.buffers()]  # spectral norms move
        own = Means()
        outcome = self._backward(step, parts, own, stop) or self._update(step, own)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        if outcome is Outcome.UPDATED:
            means.include(own)
        else:
            for buffer, before in zip(self.model.buffers(), buffers, strict=True):
                buffer.copy_(before)
        return outcome

    @torch.no_grad()
    def evaluate(self, step: int, parts: Iterable[MicroBatch]) -> Means:
        self.model.eval()
        means = Means()
        for part in parts:
            list(self._passes(self.model, part, step, means))
        return means.over(self.ranks)

    def _backward(
        self, step: int, parts: list[MicroBatch], means: Means, stop: Callable[[], bool]
    ) -> Outcome | None:
        # Every token or clip of the step weighs the same, however the step is divided.
        weights = [self._weight(part.batch) * part.counts for part in parts]
        per_rank = self.ranks.sum(sum(weights)) / self.ranks.size
        for part, weight in zip(parts, weights, strict=True):
            # A queue's warning can't wait for the end of a step that takes minutes.
            if self.ranks.any(stop()):
                return Outcome.STOPPED
            with accumulating(self._parallel, last=part is parts[-1]):
                for loss in self._passes(self._parallel, part, step, means):
                    (loss * (weight / per_rank)).backward()
        return None

    def _passes(
        self, model: torch.nn.Module, part: MicroBatch, step: int, means: Means
    ) -> Iterator[torch.Tensor]:
        """The losses, on the device and in its precision. Backward passes stay out of autocast."""
        device, weight = self.ranks.device, self._weight(part.batch)
        torch.manual_seed(part.seed)
        moved = not getattr(self.model, "moves_batches", False)
        batch = {
            n: v.to(device, non_blocking=True) if moved and torch.is_tensor(v) else v
            for n, v in part.batch.items()
        }
        losses = self._losses(model, batch, step, self.options)
        advance = autocast(device, pick_dtype(self.options.precision, device))(next)
        while (result := advance(losses, None)) is not None:
            if part.counts:
                means.add(result[1], weight)
            yield result[0]

    def _update(self, step: int, means: Means) -> Outcome:
        numbers = list(means.values().values())
        for optimizer in self.optimizers:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            norm = torch.nn.utils.clip_grad_norm_(parameters, self.options.grad_clip)
            numbers.append(float(full_tensor(norm)))
        if self.ranks.any(not all(map(math.isfinite, numbers))):
            return Outcome.NOT_FINITE
        for group, peak in zip(self._groups(), self._peaks, strict=True):
            group["lr"] = peak * self.options.lr_factor(step)
        for optimizer in self.optimizers:
            optimizer.step()
        return Outcome.UPDATED
