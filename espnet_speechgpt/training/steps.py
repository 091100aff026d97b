"""The steps of the LM, the vocoder and text-to-unit."""

from collections.abc import Iterator
from typing import Any

from safetensors.torch import save_file

from espnet_speechgpt.artefacts.whole import whole_folder
from espnet_speechgpt.lm.espnet_model import has
from espnet_speechgpt.prompt.template import Role
from espnet_speechgpt.text2unit.generator import save_generator
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.options import LMOptions, StepOptions, VocoderOptions
from espnet_speechgpt.training.parallel import unwrapped
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.step import Loss
from espnet_speechgpt.training.trainer import StepTrainer
from espnet_speechgpt.zoo.vocoder_folder import GENERATOR


class LMTrainer(StepTrainer):
    options_class = LMOptions

    @classmethod
    def weight(cls, batch: Batch) -> int:
        return int(has(batch["roles"][:, 1:], Role.SCORED).sum())

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        model.lm.save(options.output_dir, writes=ranks.is_first)


class VocoderTrainer(StepTrainer):
    options_class = VocoderOptions

    @classmethod
    def losses(cls, model: Any, batch: Batch, step: int, options: VocoderOptions) -> Iterator[Loss]:
        tts = unwrapped(model).tts
        tts.adversarial = step > options.mel_only_steps
        for generator_turn in (True, False) if tts.adversarial else (True,):
            # The generator's loss passes through the discriminators, but must not train them.
            tts.discriminator.requires_grad_(not generator_turn)
            result = model(forward_generator=generator_turn, **batch)
            yield result["loss"], result["stats"]
        tts.discriminator.requires_grad_(True)

    @classmethod
    def weight(cls, batch: Batch) -> int:
        return len(batch["text"])

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        if ranks.is_first:
            with whole_folder(options.output_dir / "model") as folder:
                save_file(model.tts.generator.state_dict(), folder / GENERATOR)


class TextToUnitTrainer(StepTrainer):
    @classmethod
    def weight(cls, batch: Batch) -> int:
        return int((batch["text_lengths"] + 1).sum())  # with the ends

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        if ranks.is_first:
            with whole_folder(options.output_dir / "model") as folder:
                save_generator(model.transformer, model.transformer_conf, model.description, folder)
