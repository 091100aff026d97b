"""Stages 5 and 9 to 11: each runs an ESPnet task from its YAML."""

from collections.abc import Iterator
from pathlib import Path

from espnet_speechgpt.cluster.submit import submit
from espnet_speechgpt.recipe.options import launcher
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml


def train_vocoder(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        inputs = {}
        for part, name in (("train", plan.train), ("valid", plan.valid)):
            inputs[f"{part}_audio"] = plan.audio[name].require()
            inputs[f"{part}_units"] = plan.units[name].require()
        _train(plan, "vocoder", "vocoder_train", inputs, folder)

    yield Work(plan.vocoder, fill, resumes=True)


def train_lm(stage: str, plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        inputs = {
            "train_tokens": plan.tokens(stage, plan.train).require(),
            "valid_tokens": plan.tokens(stage, plan.valid).require(),
            "backbone": plan.start_of(stage).require() / "model",
        }
        _train(plan, stage, "lm_train", inputs, folder)

    if stage in plan.lm_stages:
        yield Work(plan.lm(stage), fill, resumes=True)


def _train(plan: Plan, name: str, module: str, inputs: dict[str, Path], folder: Path) -> None:
    write_yaml(folder / "train.yaml", plan.training_configs[name])
    options = {"config": folder / "train.yaml", "output_dir": folder, "ngpu": plan.options.ngpu}
    arguments = [f"--{option}={value}" for option, value in (options | inputs).items()]
    submit(launcher(plan.options), folder, module, arguments, plan.options.ngpu)
