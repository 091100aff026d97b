"""Training the text-to-unit generator."""

import argparse
from pathlib import Path
from typing import Any

import torch
from espnet2.utils.nested_dict_action import NestedDictAction

from espnet_speechgpt.artefacts.atomic import atomic_folder
from espnet_speechgpt.artefacts.weights import load_weights
from espnet_speechgpt.settings import construct
from espnet_speechgpt.tasks.step_task import StepTask
from espnet_speechgpt.text2unit.description import Description
from espnet_speechgpt.text2unit.espnet_model import TextToUnitModel
from espnet_speechgpt.text2unit.generator import WEIGHTS, save_generator
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.datasets import PiecesAndUnits
from espnet_speechgpt.training.options import StepOptions
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.trainer import StepTrainer


class TextToUnitTrainer(StepTrainer):
    @classmethod
    def weight(cls, batch: Batch) -> int:
        return int((batch["text_lengths"] + 1).sum())  # with the ends

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        if ranks.is_first:
            with atomic_folder(options.output_dir / "model") as folder:
                save_generator(model.transformer, model.transformer_conf, model.description, folder)


class TextToUnitTask(StepTask):
    kind, trainer = "text2unit", TextToUnitTrainer
    path_options = ("pairs",)

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("Text-to-unit")
        group.add_argument("--pairs", help="a folder of pieces and units, as stage 6 writes")
        group.add_argument(
            "--model_conf", action=NestedDictAction, default={}, help="TextToUnitModel's arguments"
        )

    @classmethod
    def describe_data(cls, args: argparse.Namespace) -> dict[str, Any]:
        return {"data": Description.read(Path(args.pairs)).facts.pairs}

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, train: bool) -> PiecesAndUnits:
        return PiecesAndUnits(Path(args.pairs), "train" if train else "valid")

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> TextToUnitModel:
        description = Description.read(Path(args.pairs))
        return construct(TextToUnitModel, args.model_conf, "model_conf", description=description)

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> list[torch.optim.Optimizer]:
        return [cls.build_optimizer(args.optim, args.optim_conf, model.parameters())]

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        load_weights(model.transformer, output_dir / "model" / WEIGHTS)
