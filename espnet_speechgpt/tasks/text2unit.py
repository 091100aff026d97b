"""Training the text-to-unit generator."""

import argparse
from pathlib import Path
from typing import Any

import torch
from espnet2.utils.nested_dict_action import NestedDictAction

from espnet_speechgpt.artefacts.weights import load_weights
from espnet_speechgpt.settings import construct
from espnet_speechgpt.tasks.step_task import StepTask
from espnet_speechgpt.text2unit.description import Description
from espnet_speechgpt.text2unit.espnet_model import TextToUnitModel
from espnet_speechgpt.text2unit.generator import WEIGHTS
from espnet_speechgpt.training.datasets import PiecesAndUnits
from espnet_speechgpt.training.steps import TextToUnitTrainer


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
        return [cls.build_optimizer(args.optim, args.optim_conf, model)]

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        load_weights(model.transformer, output_dir / "model" / WEIGHTS)
