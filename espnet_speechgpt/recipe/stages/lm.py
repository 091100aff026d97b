"""Stages 9 to 11: a training for each entry of `LM_STAGES`, from the result of the one before."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.recipe.configuration import PARTS, Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import run_training
from espnet_speechgpt.recipe.lm_stages import LM_STAGES, LmStage
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.tokens import backbone, tokens
from espnet_speechgpt.zoo.contents import LM

VERSION = 2


def lm(config: Configuration, stage: LmStage) -> Result:
    start = lm_after(config, config.lm_stages[: config.lm_stages.index(stage)])

    def fill(folder: Path) -> None:
        data = {f"{part}_tokens": [tokens(config, stage, part).require()] for part in PARTS}
        run_training(config, "lm", stage.name, data | {"backbone": [start.model]}, folder)

    def passes() -> Iterator[object]:
        store = tokens(config, stage, TRAIN)
        rows = len(TokenStore(store.path).rows) if store.done else 0
        return forecast.of_lm(config, stage.name, rows)

    inputs = config.shaping("lm", stage.name)
    inputs |= {"start": start.key, "tokens": tokens(config, stage, TRAIN).key}
    parent = config.options.expdir
    return Result(parent, stage.name, stage.number, inputs, VERSION, fill=fill, forecast=passes)


def lm_after(config: Configuration, stages: list[LmStage]) -> Result | Given:
    return lm(config, stages[-1]) if stages else backbone(config)


def _results(stage: LmStage, config: Configuration) -> list[Result]:
    return [lm(config, stage)] if stage in config.lm_stages else []


STAGES = [
    Stage(
        stage.number,
        stage.title,
        partial(_results, stage),
        lambda c: c.reuse.spares(LM),
        frozen=False,
    )
    for stage in LM_STAGES
]
