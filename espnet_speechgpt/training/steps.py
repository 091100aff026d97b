"""The steps of the LM, the vocoder and text-to-unit."""

from collections.abc import Iterator
from typing import Any

import torch
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.whole import whole_folder
from espnet_speechgpt.lm.espnet_model import has
from espnet_speechgpt.prompt.template import Role
from espnet_speechgpt.text2unit.generator import save_generator
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.options import StepOptions, VocoderOptions
from espnet_speechgpt.training.trainer import Means, StepTrainer
from espnet_speechgpt.zoo.folder import GENERATOR


def _by_token(
    model: Any, batches: list[Batch], total: torch.Tensor | int, means: Means
) -> Iterator[torch.Tensor]:
    """Every scored token of the step weighs the same, however the step is divided."""
    for batch in batches:
        loss, stats, count = model(**batch)
        means.add(stats, count)
        yield loss * count / total


class LMTrainer(StepTrainer):
    @classmethod
    def losses(
        cls, model: Any, batches: list[Batch], step: int, options: StepOptions, means: Means
    ) -> Iterator[torch.Tensor]:
        total = sum(has(batch["roles"], Role.SCORED).sum() for batch in batches)
        return _by_token(model, batches, total, means)

    @classmethod
    def export(cls, model: Any, options: StepOptions) -> None:
        model.lm.save(options.output_dir)


class VocoderTrainer(StepTrainer):
    options_class = VocoderOptions

    @classmethod
    def losses(
        cls, model: Any, batches: list[Batch], step: int, options: VocoderOptions, means: Means
    ) -> Iterator[torch.Tensor]:
        model.tts.adversarial = step > options.mel_only_steps
        total = sum(len(batch["text"]) for batch in batches)
        for batch in batches:
            for generator_turn in (True, False) if model.tts.adversarial else (True,):
                # The generator's loss passes through the discriminators, but must not train them.
                model.tts.discriminator.requires_grad_(not generator_turn)
                result = model(forward_generator=generator_turn, **batch)
                means.add(result["stats"], result["weight"])
                yield result["loss"] * result["weight"] / total
        model.tts.discriminator.requires_grad_(True)

    @classmethod
    def export(cls, model: Any, options: StepOptions) -> None:
        with whole_folder(options.output_dir / "model") as folder:
            save_file(model.tts.generator.state_dict(), folder / GENERATOR)


class TextToUnitTrainer(StepTrainer):
    @classmethod
    def losses(
        cls, model: Any, batches: list[Batch], step: int, options: StepOptions, means: Means
    ) -> Iterator[torch.Tensor]:
        total = sum((batch["text_lengths"] + 1).sum() for batch in batches)  # with the ends
        return _by_token(model, batches, total, means)

    @classmethod
    def export(cls, model: Any, options: StepOptions) -> None:
        with whole_folder(options.output_dir / "model") as folder:
            save_generator(model.transformer, model.transformer_conf, model.description, folder)
