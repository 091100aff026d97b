"""Stages 5, 6 and 9 to 11: each runs an ESPnet task from its YAML."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.corpus.entry import TRAIN, VALID
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.instruct.builder import repeated
from espnet_speechgpt.recipe.jobs import run_training
from espnet_speechgpt.recipe.plan import Plan, model_in
from espnet_speechgpt.recipe.speech import pairs_of
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.text2unit.pairs import write_pairs
from espnet_speechgpt.units.codebook import Codebook


def train_vocoder(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        inputs: dict[str, list] = {"train_weights": list(plan.sources.vocoder.values())}
        for part, mix in ((TRAIN, plan.sources.vocoder), (VALID, plan.sources.valid)):
            inputs[f"{part}_audio"] = [plan.audio[name].require() for name in mix]
            inputs[f"{part}_units"] = [plan.units[name].require() for name in mix]
        inputs["centroids"] = [plan.centroids_file()]
        if plan.reuse.vocoder:
            inputs["start_from"] = [plan.reuse.vocoder.path]
        _train(plan, "vocoder", "vocoder_train", inputs, folder)

    if plan.trains_vocoder:
        yield Work(plan.vocoder, fill, resumes=True)


def train_text2unit(plan: Plan) -> Iterator[Work]:
    settings = plan.pair_settings

    def texts_and_units(mix: Mix) -> Iterator[tuple[str, list[int]]]:
        for name, weight in mix.items():
            for pair in repeated(partial(pairs_of, plan, name), weight, random.Random(0)):
                if not settings.speakers or pair.speaker in settings.speakers:
                    yield pair.text, pair.units

    def prepare(folder: Path) -> None:
        train = partial(texts_and_units, plan.sources.text2unit)
        codebook = Codebook.read(plan.codebook.require())
        valid = texts_and_units(plan.sources.valid)
        write_pairs(folder, train, valid, settings, plan.language.normalizer, codebook)

    def fill(folder: Path) -> None:
        inputs = {"pairs": [plan.text2unit_pairs().require()]}
        _train(plan, "text2unit", "text2unit_train", inputs, folder)

    yield Work(plan.text2unit_pairs(), prepare)
    yield Work(plan.text2unit, fill, resumes=True)


def train_lm(stage: str, plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        inputs = {
            "train_tokens": [plan.tokens(stage, TRAIN).require()],
            "valid_tokens": [plan.tokens(stage, VALID).require()],
            "backbone": [model_in(plan.start_of(stage))],
        }
        _train(plan, stage, "lm_train", inputs, folder)

    if stage in plan.lm_stages:
        yield Work(plan.lm(stage), fill, resumes=True)


def _train(plan: Plan, name: str, module: str, inputs: dict[str, list], folder: Path) -> None:
    write_yaml(folder / "train.yaml", plan.training_configs[name])
    arguments = [f"--config={folder / 'train.yaml'}", f"--output_dir={folder}"]
    arguments.append(f"--ngpu={plan.options.ngpu}")
    for option, values in inputs.items():
        arguments += [f"--{option}", *values]
    run_training(plan.options, folder, module, arguments)
