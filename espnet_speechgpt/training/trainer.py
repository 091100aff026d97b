"""The step loop that every model shares."""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from espnet2.iterators.abs_iter_factory import AbsIterFactory
from espnet2.train.trainer import Trainer
from torch.utils.tensorboard import SummaryWriter

from espnet_speechgpt.cluster.progress import Progress
from espnet_speechgpt.cluster.submit import PROGRESS
from espnet_speechgpt.devices import autocast, pick_dtype
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.checkpoint import load_checkpoint, save_checkpoint
from espnet_speechgpt.training.options import StepOptions

log = logging.getLogger(__name__)


class Means:
    """Weighted running means of a model's statistics. `count_x`, if present, weighs `x`."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._weights: dict[str, float] = defaultdict(float)

    def add(self, stats: dict[str, torch.Tensor], weight: torch.Tensor) -> None:
        for name, value in stats.items():
            if not name.startswith("count_"):
                count = float(stats.get(f"count_{name}", weight))
                self._sums[name] += count * float(value)
                self._weights[name] += count

    def values(self) -> dict[str, float]:
        return {name: self._sums[name] / self._weights[name] for name in sorted(self._sums)}

    def __str__(self) -> str:
        return "  ".join(f"{n.removeprefix('loss_')} {v:.3f}" for n, v in self.values().items())


class StepTrainer(Trainer):
    """A subclass says what one step computes, and how its result is written."""

    options_class: ClassVar[type[StepOptions]] = StepOptions

    @classmethod
    def losses(
        cls, model: Any, batches: list[Batch], step: int, options: Any, means: Means
    ) -> Iterator[torch.Tensor]:
        """Yield losses that sum to the step's. Each is backpropagated before the next is made."""
        raise NotImplementedError

    @classmethod
    def export(cls, model: Any, options: StepOptions) -> None:
        raise NotImplementedError

    @classmethod
    def add_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("Step-based training")
        for name, field in cls.options_class.model_fields.items():
            if field.description:
                default = None if field.is_required() else field.default
                group.add_argument(f"--{name}", default=default, help=field.description)

    @classmethod
    def build_options(cls, args: argparse.Namespace) -> StepOptions:
        values = {name: getattr(args, name) for name in cls.options_class.model_fields}
        return cls.options_class.parse(values, "training")

    @classmethod
    def run(
        cls,
        model: torch.nn.Module,
        optimizers: list[torch.optim.Optimizer],
        train_iter_factory: AbsIterFactory,
        valid_iter_factory: AbsIterFactory,
        trainer_options: StepOptions,
        **unused: Any,
    ) -> None:
        options = trainer_options
        peaks = [(opt, [group["lr"] for group in opt.param_groups]) for opt in optimizers]
        done = load_checkpoint(options.output_dir, model, optimizers)
        if done > options.max_steps:
            raise ValueError(f"{options.output_dir} is already at step {done}, past max_steps")
        if done:
            log.info("%sresuming after step %d", PROGRESS, done)
        board = None
        if options.use_tensorboard:
            board = SummaryWriter(options.output_dir / "tensorboard", purge_step=done + 1)
        progress, means = Progress("step", options.max_steps, done), Means()

        for step in range(done + 1, options.max_steps + 1):
            for optimizer, rates in peaks:
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * options.lr_factor(step)
            # Dropout and noise depend on the step alone, so no generator's state needs saving.
            torch.manual_seed(
                int(np.random.SeedSequence([options.seed, step]).generate_state(1)[0])
            )
            model.train()
            batches = list(train_iter_factory.build_iter(step))
            for loss in cls._on_device(model, batches, step, options, means):
                loss.backward()
            cls._update(optimizers, step, options)

            last = step == options.max_steps
            if last or step % options.log_interval == 0:
                progress.report(step, str(means))
                rate = optimizers[0].param_groups[0]["lr"]
                _record(board, "train", means.values() | {"lr": rate}, step)
                means = Means()
            if last or step % options.valid_interval == 0:
                _record(
                    board, "valid", cls.validate(model, valid_iter_factory, step, options), step
                )
            if last or step % options.checkpoint_interval == 0:
                save_checkpoint(options.output_dir, step, model, optimizers)
        if board:
            board.close()
        cls.export(model.eval(), options)

    @classmethod
    @torch.no_grad()
    def validate(
        cls, model: torch.nn.Module, factory: AbsIterFactory, step: int, options: StepOptions
    ) -> dict[str, float]:
        model.eval()
        torch.manual_seed(options.seed)  # the vocoder's segments are the same each time
        means = Means()
        for batch in factory.build_iter(step):
            list(cls._on_device(model, [batch], step, options, means))
        log.info("%svalidation at step %d  %s", PROGRESS, step, means)
        return means.values()

    @classmethod
    def _on_device(
        cls, model: Any, batches: list[Batch], step: int, options: StepOptions, means: Means
    ) -> Iterator[torch.Tensor]:
        """`losses`, on the device and in its precision. Backward passes stay out of autocast."""
        device = next(model.parameters()).device
        batches = [{name: value.to(device) for name, value in b.items()} for b in batches]
        losses = cls.losses(model, batches, step, options, means)
        while True:
            with autocast(device, pick_dtype(options.precision, device)):
                loss = next(losses, None)
            if loss is None:
                return
            yield loss

    @staticmethod
    def _update(optimizers: list[torch.optim.Optimizer], step: int, options: StepOptions) -> None:
        for optimizer in optimizers:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            if not torch.nn.utils.clip_grad_norm_(parameters, options.grad_clip).isfinite():
                raise ValueError(f"the gradient is not finite at step {step}: try a lower rate")
            optimizer.step()
            optimizer.zero_grad()


def _record(board: SummaryWriter | None, part: str, values: dict[str, float], step: int) -> None:
    if board:
        for name, value in values.items():
            board.add_scalar(f"{part}/{name}", value, step)
        board.flush()
