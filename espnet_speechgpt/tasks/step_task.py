"""What our ESPnet tasks share."""

import argparse
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import yaml
from espnet2.iterators.abs_iter_factory import AbsIterFactory
from espnet2.tasks.abs_task import AbsTask, optim_classes

from espnet_speechgpt.devices import pick_device
from espnet_speechgpt.settings import construct, with_numbers
from espnet_speechgpt.training import checkpoint
from espnet_speechgpt.training.batches import Dataset, TrainBatches, ValidBatches
from espnet_speechgpt.training.options import DEFAULT_STEPS, HARMLESS
from espnet_speechgpt.training.trainer import StepTrainer

# Of ESPnet's common options, these act on our loop too. Setting any other is an error.
_HONOURED = {"config", "print_config", "dry_run", "log_level", "freeze_param", "detect_anomaly"}
_HONOURED |= {"use_tf32", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"}
_HONOURED |= {"optim", "optim_conf", "optim2", "optim2_conf"}


class StepTask(AbsTask):
    trainer: ClassVar[type[StepTrainer]]
    path_options: ClassVar[tuple[str, ...]]  # required; moving these doesn't change a training

    @classmethod
    def describe_data(cls, args: argparse.Namespace) -> dict[str, Any]:
        """Facts about the training data, which `config.yaml` keeps for `build_model`."""
        raise NotImplementedError

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, train: bool) -> Dataset:
        raise NotImplementedError

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        raise NotImplementedError

    @classmethod
    def get_parser(cls) -> argparse.ArgumentParser:
        parser = super().get_parser()
        parser.set_defaults(required=["output_dir", *cls.path_options], resume=True)
        parser.set_defaults(log_interval=50, num_att_plot=0, optim="adamw")
        return parser

    @classmethod
    def main(cls, args: argparse.Namespace | None = None, cmd: Sequence[str] | None = None) -> None:
        args = args or cls.get_parser().parse_args(cmd)
        if not args.print_config:
            cls.check_required_command_args(args)
            logging.getLogger().setLevel(args.log_level)
            vars(args).update(with_numbers({k: v for k, v in vars(args).items() if "_conf" in k}))
            steps_given = args.max_steps is not None
            args.max_steps = args.max_steps if steps_given else DEFAULT_STEPS
            vars(args).update(cls.trainer.build_options(args).model_dump(mode="json"))
            shaping = cls._refuse_ignored_options(args) - HARMLESS
            facts = cls.describe_data(args)
            vars(args).update(facts)
            if args.epochs and not steps_given:
                items = args.epochs * len(cls.build_dataset(args, train=True))
                args.max_steps = max(1, math.ceil(items / args.batch_size))
            cls._refuse_another_training(args, shaping | set(facts))
        super().main(args)

    @classmethod
    def _refuse_ignored_options(cls, args: argparse.Namespace) -> set[str]:
        """Returns the names of the options that do act."""
        own = argparse.ArgumentParser()
        cls.add_task_arguments(own)
        acting = {*vars(own.parse_args([])), *cls.trainer.options_class.model_fields, *_HONOURED}
        for name, default in vars(cls.get_parser().parse_args([])).items():
            # YAML gives a list where the default is a tuple.
            if name not in acting and getattr(args, name) not in (default, with_numbers(default)):
                raise ValueError(f"{name} has no effect on step-based training: remove it")
        if args.ngpu > 1:
            raise ValueError("training on several GPUs is not supported yet: use --ngpu 1")
        pick_device("cuda" if args.ngpu else "cpu")
        return acting & set(vars(args))

    @classmethod
    def _refuse_another_training(cls, args: argparse.Namespace, shaping: set[str]) -> None:
        folder = Path(args.output_dir)
        if not (folder / checkpoint.FILE).exists():
            return
        earlier = yaml.safe_load((folder / "config.yaml").read_bytes())
        free = {*cls.path_options, "output_dir", "config", "dry_run", "ngpu"}
        free |= {"max_steps", "epochs", "micro_batch_size"}
        if changed := sorted(n for n in shaping - free if earlier.get(n) != getattr(args, n)):
            raise ValueError(
                f"{folder} holds a training with another {', '.join(changed)}: "
                "give a new --output_dir"
            )

    @classmethod
    def build_optimizer(
        cls, name: str, conf: dict[str, Any], module: torch.nn.Module
    ) -> torch.optim.Optimizer:
        if name in ("adam", "adamw"):
            conf = {"fused": True} | conf
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if name not in optim_classes:
            raise ValueError(f"unknown optimiser {name!r}: use one of {', '.join(optim_classes)}")
        return construct(optim_classes[name], conf, "optim_conf", params=parameters)

    @classmethod
    def build_iter_factory(
        cls, args: argparse.Namespace, mode: str, **unused: Any
    ) -> AbsIterFactory:
        micro_batch_size = args.micro_batch_size or args.batch_size
        data = cls.build_dataset(args, train=mode == "train")
        if mode != "train":
            return ValidBatches(data, micro_batch_size, args.max_valid_size)
        if len(data) == 0:
            raise ValueError("there is nothing to train on")
        return TrainBatches(data, args.batch_size, micro_batch_size, args.seed)

    @classmethod
    def build_model_from_file(
        cls, config_file: str | Path, model_file: str | Path | None = None, device: str = "cpu"
    ) -> tuple[Any, argparse.Namespace]:
        """Build the trained model. `model_file` is the output folder, by default the config's."""
        model, args = super().build_model_from_file(config_file)
        cls.load_trained(model, Path(model_file or Path(config_file).parent))
        return model.to(device).eval(), args

    # Our datasets make whole batches, so ESPnet's loaders and their hooks are not used.

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> None:
        return None

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> None:
        return None

    @classmethod
    def required_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ()

    @classmethod
    def optional_data_names(cls, train: bool = True, inference: bool = False) -> tuple[str, ...]:
        return ()
