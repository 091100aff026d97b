"""Stage 6: the text-to-unit generator, and the pairs that it learns from."""

import random
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.instruct.builder import repeated
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import run_training
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.codebook import codebook
from espnet_speechgpt.recipe.stages.units import pairs_hash, pairs_of
from espnet_speechgpt.text2unit.pairs import write_pairs
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.zoo.contents import LM

NUMBER, PAIRS_VERSION, VERSION = 6, 2, 2


def _pairs(config: Configuration, with_valid: bool = True) -> Result:
    settings, sources, normalizer = config.pair_settings, config.sources, config.language.normalizer

    def texts_and_units(mix: Mix) -> Iterator[tuple[str, list[int]]]:
        for name, weight in mix.items():
            for pair in repeated(partial(pairs_of, config, name), weight, random.Random(0)):
                if pair.may_reply(settings.speakers):
                    yield pair.text, pair.units

    def fill(folder: Path) -> None:
        train, valid = partial(texts_and_units, sources.text2unit), texts_and_units(sources.valid)
        described = Codebook.read(codebook(config).require())
        write_pairs(folder, train, valid, settings, normalizer, described)

    inputs = settings.model_dump() | {
        "train": pairs_hash(config, sources.text2unit),
        "valid": pairs_hash(config, sources.valid) if with_valid else None,
        "normalizer": normalizer.model_dump(),
    }
    parent = config.options.dumpdir / "text2unit"
    return Result(parent, "pairs", NUMBER, inputs, PAIRS_VERSION, fill=fill, resumes=False)


@cache
def text2unit(config: Configuration) -> Result:
    def fill(folder: Path) -> None:
        pairs = _pairs(config).require()
        run_training(config, "text2unit", "text2unit", {"pairs": [pairs]}, folder)

    inputs = {"pairs": _pairs(config, False).key} | config.shaping("text2unit", "text2unit")
    parent, passes = config.options.expdir, partial(forecast.of_text2unit, config)
    return Result(parent, "text2unit", NUMBER, inputs, VERSION, fill=fill, forecast=passes)


def _results(config: Configuration) -> list[Result]:
    return [_pairs(config), text2unit(config)] if config.has_text2unit else []


STAGES = [Stage(NUMBER, "train text-to-unit", _results, lambda c: c.reuse.spares(LM), frozen=False)]
