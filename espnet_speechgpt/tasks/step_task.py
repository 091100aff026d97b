"""What our ESPnet tasks share."""

import argparse
import copy
import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import torch
import yaml
from espnet2.tasks.abs_task import AbsTask, optim_classes
from espnet2.torch_utils.set_all_random_seed import set_all_random_seed
from espnet2.utils.yaml_no_alias_safe_dump import yaml_no_alias_safe_dump

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.artefacts.lock import lock_or_refuse
from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.settings import construct, with_numbers
from espnet_speechgpt.training import defaults
from espnet_speechgpt.training.batches import Batches, Dataset
from espnet_speechgpt.training.checkpoint import saved_steps
from espnet_speechgpt.training.memory import advising
from espnet_speechgpt.training.options import (
    DEFAULT_STEPS,
    FITTING,
    HARMLESS,
    HONOURED,
    StepOptions,
)
from espnet_speechgpt.training.ranks import Ranks, joined
from espnet_speechgpt.training.trainer import StepTrainer

log = logging.getLogger(__name__)


class StepTask(AbsTask):
    kind: ClassVar[defaults.Kind]
    trainer: ClassVar[type[StepTrainer]]
    path_options: ClassVar[tuple[str, ...]]  # required; moving these doesn't change a training
    optional_paths: ClassVar[tuple[str, ...]] = ()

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
    def build_placed_model(cls, args: argparse.Namespace, ranks: Ranks) -> Any:
        """The model as this rank trains it."""
        return cls.build_model(args).to(ranks.device)

    @classmethod
    def memory_remedies(cls, args: argparse.Namespace, ranks: Ranks) -> list[str]:
        micro = cls.trainer.build_options(args).micro_batch_size_on(ranks.size)
        return [f"lower micro_batch_size (now {micro})"] if micro > 1 else []

    @classmethod
    def get_parser(cls) -> argparse.ArgumentParser:
        parser = super().get_parser()
        parser.set_defaults(required=["output_dir", *cls.path_options], resume=True)
        parser.set_defaults(log_interval=50, num_att_plot=0)
        parser.set_defaults(**copy.deepcopy(defaults.OPTIONS[cls.kind]))
        return parser

    @classmethod
    def main(cls, args: argparse.Namespace | None = None, cmd: Sequence[str] | None = None) -> None:
        """Train. ESPnet's own `main` would spawn ranks itself, and give each the full model."""
        args = args or cls.get_parser().parse_args(cmd)
        if args.print_config:
            return super().main(args)
        cls.check_required_command_args(args)
        shaping = cls._complete(args)
        folder = Path(args.output_dir)
        with (
            joined(args.ngpu) as ranks,
            lock_or_refuse(folder, "training") if ranks.is_first else nullcontext(),
            advising(cls.memory_remedies(args, ranks)),
        ):
            level = args.log_level if ranks.is_first else logging.ERROR
            for name in (None, "espnet_speechgpt"):
                logging.getLogger(name).setLevel(level)
            cls._refuse_another_training(args, shaping)
            cls._train(args, cls.trainer.build_options(args), ranks)

    @classmethod
    def _complete(cls, args: argparse.Namespace) -> set[str]:
        """Check `args`, and add what the data decides. Returns the names that shape the result."""
        vars(args).update(with_numbers({k: v for k, v in vars(args).items() if "_conf" in k}))
        steps_given = args.max_steps is not None
        args.max_steps = args.max_steps if steps_given else DEFAULT_STEPS
        vars(args).update(cls.trainer.build_options(args).model_dump(mode="json"))
        shaping = cls._refuse_ignored_options(args) - HARMLESS
        facts = cls.describe_data(args)
        vars(args).update(facts)
        vars(args).update(defaults.class_arguments(cls.kind, vars(args), _begun(args)))
        if args.epochs and not steps_given:
            items = args.epochs * len(cls.build_dataset(args, train=True))
            args.max_steps = max(1, math.ceil(items / args.batch_size))
        return shaping | set(facts)

    @classmethod
    def _train(cls, args: argparse.Namespace, options: StepOptions, ranks: Ranks) -> None:
        _configure_torch(args)
        model = cls.build_placed_model(args, ranks)
        for name, parameter in model.named_parameters():
            if any(f"{name}.".startswith(f"{frozen}.") for frozen in args.freeze_param):
                parameter.requires_grad_(False)
        optimizers = cls.build_optimizers(args, model)
        if ranks.is_first:
            config = yaml_no_alias_safe_dump(vars(args), indent=4, sort_keys=False)
            write_text(options.output_dir / "config.yaml", config)
        micro = options.micro_batch_size_on(ranks.size)
        passes = math.ceil(options.batch_size / micro / ranks.size)
        sizes = options.batch_size, ranks.size, passes, micro
        log.info("%sbatch of %d: %d rank(s) x %d pass(es) x %d", PROGRESS, *sizes)
        if not args.dry_run:
            sets = (cls.build_dataset(args, train) for train in (True, False))
            train, valid = (Batches(data, micro, options.seed, ranks) for data in sets)
            if len(train.data) == 0:
                raise ValueError("there is nothing to train on")
            cls.trainer.run(model, optimizers, train, valid, options)

    @classmethod
    def _acting_options(cls) -> set[str]:
        own = argparse.ArgumentParser()
        cls.add_task_arguments(own)
        return {*vars(own.parse_args([])), *cls.trainer.options_class.model_fields, *HONOURED}

    @classmethod
    def get_default_config(cls) -> dict[str, Any]:
        """What `--print_config` prints: only the options that are accepted."""
        acting = cls._acting_options()
        return {name: v for name, v in super().get_default_config().items() if name in acting}

    @classmethod
    def _refuse_ignored_options(cls, args: argparse.Namespace) -> set[str]:
        """Returns the names of the options that do act."""
        acting = cls._acting_options()
        for name, default in vars(cls.get_parser().parse_args([])).items():
            # YAML gives a list where the default is a tuple.
            if name not in acting and getattr(args, name) not in (default, with_numbers(default)):
                raise ValueError(f"{name} has no effect on step-based training: remove it")
        return acting & set(vars(args))

    @classmethod
    def _refuse_another_training(cls, args: argparse.Namespace, shaping: set[str]) -> None:
        if not (earlier := _begun(args)):
            return
        earlier |= defaults.class_arguments(cls.kind, defaults.OPTIONS[cls.kind] | earlier, earlier)
        free = {*cls.path_options, *cls.optional_paths, "output_dir", "config"}
        free |= {"dry_run", "ngpu", "max_steps", "epochs", *FITTING}
        if changed := sorted(n for n in shaping - free if earlier.get(n) != getattr(args, n)):
            raise ValueError(
                f"{args.output_dir} holds a training with another {', '.join(changed)}: "
                "give a new --output_dir"
            )

    @classmethod
    def build_optimizer(
        cls, name: str, conf: dict[str, Any], *groups: Iterable[torch.Tensor]
    ) -> torch.optim.Optimizer:
        """An optimiser with a parameter group for each of `groups`, less what is frozen."""
        if name not in optim_classes:
            raise ValueError(f"unknown optimiser {name!r}: use one of {', '.join(optim_classes)}")
        conf = {"fused": True} | conf if name in ("adam", "adamw") else conf
        params = [{"params": [p for p in group if p.requires_grad]} for group in groups]
        return construct(optim_classes[name], conf, "optim_conf", params=params)

    @classmethod
    def build_model_from_file(
        cls, config_file: str | Path, model_file: str | Path | None = None, device: str = "cpu"
    ) -> tuple[Any, argparse.Namespace]:
        """Build the trained model. `model_file` is the output folder, by default the config's."""
        model, args = super().build_model_from_file(config_file)
        cls.load_trained(model, Path(model_file or Path(config_file).parent))
        return model.to(device).eval(), args

    # Our datasets make whole batches, so ESPnet's loaders and their hooks are not used.
    build_collate_fn = build_preprocess_fn = staticmethod(lambda *_, **__: None)
    required_data_names = optional_data_names = staticmethod(lambda *_, **__: ())


def _begun(args: argparse.Namespace) -> dict[str, Any] | None:
    """The config of the training in the output folder, if that has a checkpoint."""
    folder = Path(args.output_dir)
    return yaml.safe_load((folder / "config.yaml").read_bytes()) if saved_steps(folder) else None


def _configure_torch(args: argparse.Namespace) -> None:
    set_all_random_seed(args.seed)
    torch.autograd.set_detect_anomaly(args.detect_anomaly)
    cudnn = torch.backends.cudnn
    cudnn.enabled, cudnn.benchmark = args.cudnn_enabled, args.cudnn_benchmark
    cudnn.deterministic = args.cudnn_deterministic
    if args.use_tf32:
        torch.backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = True
