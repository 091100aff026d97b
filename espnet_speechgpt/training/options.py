"""The trainer's settings. Each is also a command-line option and a YAML key."""

import math
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from espnet_speechgpt.settings import Precision, Settings

DEFAULT_STEPS = 1000
CPU_TOKENS = 1024  # in one pass; more take memory, and a CPU runs them no faster
# These can change between two runs of one training without changing its weights.
HARMLESS = {"log_interval", "log_level", "use_tensorboard"}
HARMLESS |= {"use_wandb", "wandb_project", "wandb_entity", "wandb_name"}
HARMLESS |= {"valid_interval", "max_valid_size"}
HARMLESS |= {"checkpoint_interval", "checkpoint_minutes", "keep_checkpoints"}
OPTIONAL = {"best_by", "patience", "continue_from"}  # they shape a training only if they are set
# Of ESPnet's common options, these act on our loop too. Setting any other is an error.
HONOURED = {"config", "print_config", "dry_run", "log_level", "freeze_param", "detect_anomaly"}
HONOURED |= {"use_tf32", "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"}
HONOURED |= {"optim", "optim_conf", "optim2", "optim2_conf"}
# These only make it fit the machine, so a training that ran out of memory goes on with others.
FITTING = {"micro_batch_size", "gradient_checkpointing", "parallelism", "compile"}


def cpu_micro_batch_size(row_length: int) -> int:
    """The rows that an LM takes in one pass on a CPU, unless the config says."""
    return max(1, CPU_TOKENS // row_length)


class StepOptions(Settings):
    # ESPnet's parser has these already.
    output_dir: Path
    ngpu: NonNegativeInt
    seed: NonNegativeInt
    grad_clip: PositiveFloat
    log_interval: PositiveInt
    use_tensorboard: bool
    batch_size: PositiveInt
    patience: PositiveInt | None = None  # validations without a better `best_by`, before it stops
    use_wandb: bool = False
    wandb_project: str | None = None
    wandb_entity: str | None = None
    wandb_name: str | None = None

    max_steps: PositiveInt = Field(description="updates in all; by default `epochs`, or 1000")
    epochs: PositiveFloat | None = Field(None, description="passes over the data")
    micro_batch_size: PositiveInt | None = Field(
        None, description="how much of a batch goes through a rank's model at once"
    )
    warmup_steps: NonNegativeInt = Field(0, description="steps over which the rate rises")
    warmup_share: float = Field(0, ge=0, le=1, description="the same, as a share of all the steps")
    decay: Literal["cosine", "linear"] = Field("cosine", description="how the rate then falls")
    final_lr_ratio: float = Field(
        0.05, ge=0, le=1, description="where the rate's decay ends; 1 keeps it constant"
    )
    precision: Precision = Field("auto", description="auto is bfloat16 where the device has it")
    valid_interval: PositiveInt = Field(500, description="steps between validations")
    max_valid_size: PositiveInt = Field(512, description="rows or clips that a validation reads")
    checkpoint_interval: PositiveInt = Field(500, description="steps between checkpoints")
    checkpoint_minutes: PositiveFloat = Field(60, description="and the most time between them")
    keep_checkpoints: PositiveInt = Field(1, description="how many of the latest are kept")
    best_by: str | None = Field(
        None, description="a validation measure, such as loss: the result is where it was lowest"
    )
    continue_from: Path | None = Field(
        None, description="a finished training's folder, to go on from its last checkpoint"
    )

    def micro_batch_size_on(self, ranks: int) -> int:
        """The micro-batch size: at most a rank's share of the batch, so that none is idle."""
        return min(self.micro_batch_size or self.batch_size, math.ceil(self.batch_size / ranks))

    def lr_factor(self, step: int) -> float:
        warmup = self.warmup_steps or math.ceil(self.warmup_share * self.max_steps)
        if step <= warmup:
            return step / warmup
        progress = (step - 1 - warmup) / (self.max_steps - warmup)
        left = (1 + math.cos(math.pi * progress)) / 2 if self.decay == "cosine" else 1 - progress
        return self.final_lr_ratio + (1 - self.final_lr_ratio) * left


class LMOptions(StepOptions):
    embedding_lr_ratio: PositiveFloat = Field(
        1, description="the rate of the embeddings and the head, as a multiple of the layers'"
    )
    parallelism: Literal["ddp", "fsdp", "hsdp"] = Field(
        "ddp",
        description="on several ranks, each holds the whole model, or with fsdp a slice; "
        "with hsdp, each node's ranks share one",
    )
    compile: bool = Field(False, description="fuse each layer's small kernels by torch.compile")
    gradient_checkpointing: bool = Field(
        False, description="compute each layer again in the backward pass, to save memory"
    )


class VocoderOptions(StepOptions):
    unit_embeddings: Literal["random", "centroids"] = Field(
        "random", description="their starting values; `centroids` needs --centroids"
    )
    mel_only_steps: NonNegativeInt = Field(0, description="steps before the discriminators join")
