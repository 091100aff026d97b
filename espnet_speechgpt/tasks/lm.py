"""Training the unit language model."""

import argparse
from pathlib import Path
from typing import Any

import torch
from espnet2.tasks.lm import lm_choices, model_choices

from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.model import storage
from espnet_speechgpt.model.objective import has
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.prompt.template import Role
from espnet_speechgpt.prompt.vocabulary import Vocabulary
from espnet_speechgpt.settings import construct
from espnet_speechgpt.tasks.step_task import StepTask
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.datasets import TokenRows
from espnet_speechgpt.training.options import LMOptions, StepOptions, cpu_micro_batch_size
from espnet_speechgpt.training.parallel import shard
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.trainer import StepTrainer
from espnet_speechgpt.zoo.classes import register

register()  # on import, as ESPnet's workers start afresh


class LMTrainer(StepTrainer):
    options_class = LMOptions

    @classmethod
    def weight(cls, batch: Batch) -> int:
        return int(has(batch["roles"][:, 1:], Role.SCORED).sum())

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        storage.save(model.lm, options.output_dir, writes=ranks.is_first)


class UnitLMTask(StepTask):
    kind, trainer = "lm", LMTrainer
    class_choices_list = (lm_choices, model_choices)
    path_options = ("backbone", "train_tokens", "valid_tokens")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("Unit language model")
        group.add_argument("--backbone", help="the LM folder to start from")
        group.add_argument("--train_tokens", help="a token store")
        group.add_argument("--valid_tokens", help="a token store")
        for choices in cls.class_choices_list:
            choices.add_arguments(group)

    @classmethod
    def describe_data(cls, args: argparse.Namespace) -> dict[str, Any]:
        vocabulary = Vocabulary.load(Path(args.backbone)).fingerprint
        for folder in (args.train_tokens, args.valid_tokens):
            if TokenStore(Path(folder)).vocabulary != vocabulary:
                raise ValueError(
                    f"{folder} has another vocabulary or codebook than {args.backbone}"
                )
        store = TokenStore(Path(args.train_tokens))
        if not (args.micro_batch_size or args.ngpu):
            args.micro_batch_size = cpu_micro_batch_size(store.rows.shape[1])
        return {"data": store.fingerprint}

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, train: bool) -> TokenRows:
        return TokenRows(TokenStore(Path(args.train_tokens if train else args.valid_tokens)))

    @classmethod
    def build_model(cls, args: argparse.Namespace, **placement: str) -> Any:
        conf = args.lm_conf | {"backbone": args.backbone} | placement
        lm = construct(lm_choices.get_class(args.lm), conf, "lm_conf")
        return construct(model_choices.get_class(args.model), args.model_conf, "model_conf", lm=lm)

    @classmethod
    def build_placed_model(cls, args: argparse.Namespace, ranks: Ranks) -> Any:
        sharded, dtype = _is_sharded(args, ranks), pick_dtype(args.precision, ranks.device)
        if sharded and args.lm_conf.get("base_bits"):
            raise ValueError("a base in 8 or 4 bits can't be sharded: set parallelism: ddp")
        # Weights that train need float32, and frozen ones only what they are computed in.
        held_in = dtype if _is_adapted(args) else torch.float32
        model = cls.build_model(
            args,
            dtype=str(held_in).removeprefix("torch."),
            device="meta" if sharded else str(ranks.device),
        )
        llm, length = model.lm.llm, TokenStore(Path(args.train_tokens)).rows.shape[1]
        if model.lm.context_length < min(length, llm.config.max_position_embeddings):
            raise ValueError(f"with LongRoPE, a row's length is at most {model.lm.context_length}")
        if args.gradient_checkpointing:
            llm.activation_checkpointing_enable()
        if args.compile:
            model.lm.compile_layers()
        if sharded:
            shard(model, model.lm.layers(), ranks, dtype, args.parallelism == "hsdp")
            storage.fill(model.lm, ranks.device)
        return model

    @classmethod
    def memory_remedies(cls, args: argparse.Namespace, ranks: Ranks) -> list[str]:
        remedies = super().memory_remedies(args, ranks)
        if not args.gradient_checkpointing:
            remedies.append("set gradient_checkpointing: true")
        if pick_dtype(args.precision, ranks.device) == torch.float32:
            remedies.append("set precision: bfloat16")
        bits = args.lm_conf.get("base_bits")
        if _is_sharded(args, ranks):
            remedies.append(f"use more than {ranks.size} ranks")
        elif not bits:
            remedies.append("set parallelism: fsdp, with several ranks")
        if not _is_adapted(args):
            remedies.append("train only an adapter and the new rows, with lm_conf.lora")
        elif bits != 4 and not _is_sharded(args, ranks):
            remedies.append(f"set lm_conf.base_bits: {4 if bits else '8 or 4'}")
        return [*remedies, "shorten the rows, with `length` in the tokens config"]

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> list[torch.optim.Optimizer]:
        lm = model.lm
        text = lm.llm.get_input_embeddings(), lm.llm.get_output_embeddings()
        if not lm.has_lora:  # `freeze_param` names a table, whichever rows
            for table, speech in zip(text, (lm.speech_embedding, lm.speech_head), strict=True):
                speech.requires_grad_(table.weight.requires_grad and speech.weight.requires_grad)
        tables = {*(table.weight for table in text), *lm.speech_parameters().values()}
        if args.embedding_lr_ratio == 1:
            tables = set()
        elif not any(table.requires_grad for table in tables):
            raise ValueError("without lora.new_rows no embedding trains: remove embedding_lr_ratio")
        groups = ([p for p in model.parameters() if (p in tables) == wanted] for wanted in (0, 1))
        optimizer = cls.build_optimizer(args.optim, args.optim_conf, *groups)
        optimizer.param_groups[1]["lr"] *= args.embedding_lr_ratio
        return [optimizer]

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        storage.load_trained(model.lm, output_dir)


def _is_adapted(args: argparse.Namespace) -> bool:
    return args.lm_conf.get("lora") is not None


def _is_sharded(args: argparse.Namespace, ranks: Ranks) -> bool:
    return args.parallelism != "ddp" and ranks.size > 1
