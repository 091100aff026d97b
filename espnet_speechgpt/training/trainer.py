"""Our loop as an ESPnet trainer."""

import argparse
import logging
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from espnet2.train.trainer import Trainer

from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.training.batches import Batch, Batches
from espnet_speechgpt.training.loop import Loop
from espnet_speechgpt.training.memory import peak_gigabytes
from espnet_speechgpt.training.options import StepOptions
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.step import Loss, Stepper

log = logging.getLogger(__name__)


class StepTrainer(Trainer):
    """A step-based trainer. A subclass says what a micro-batch computes, and writes the result."""

    options_class: ClassVar[type[StepOptions]] = StepOptions

    @classmethod
    def losses(cls, model: Any, batch: Batch, step: int, options: Any) -> Iterator[Loss]:
        """Yield a micro-batch's losses. Each is backpropagated before the next is made."""
        loss, stats, _ = model(**batch)
        yield loss, stats

    @classmethod
    def weight(cls, batch: Batch) -> int:
        """The number of tokens or clips that a micro-batch's losses are means over."""
        raise NotImplementedError

    @classmethod
    def audio(cls, model: Any, batch: Batch) -> dict[str, torch.Tensor]:
        """Samples to listen to at a validation, by name. Only the first rank is asked."""
        return {}

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        """Called on every rank."""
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
        cls, model: Any, optimizers: list, train: Batches, valid: Batches, options: Any
    ) -> None:
        ranks = train.ranks
        stepper = Stepper(model, optimizers, cls.losses, cls.weight, options, ranks)
        Loop(stepper, train, valid, cls.audio).run()
        cls.export(model.eval(), options, ranks)
        peak = max(ranks.gather(peak_gigabytes(ranks.device)))
        log.info("%speak memory of a rank: %.1f GB", PROGRESS, peak)
