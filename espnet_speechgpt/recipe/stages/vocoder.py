"""Stage 5: the unit vocoder."""

from functools import partial
from pathlib import Path

from espnet_speechgpt.corpus.entry import TRAIN, VALID
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import run_training
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.codebook import centroids_file
from espnet_speechgpt.recipe.stages.formatting import audio
from espnet_speechgpt.recipe.stages.units import units, units_hash
from espnet_speechgpt.zoo.contents import VOCODER

NUMBER, TITLE, VERSION = 5, "train the vocoder", 2


def vocoder(config: Configuration) -> Result | Given:
    sources, start = config.sources, config.reuse.vocoder
    if start and not config.trains_vocoder:
        return start

    def fill(folder: Path) -> None:
        data: dict[str, list] = {"train_weights": list(sources.vocoder.values())}
        for part, mix in ((TRAIN, sources.vocoder), (VALID, sources.valid)):
            data[f"{part}_audio"] = [audio(config, name).require() for name in mix]
            data[f"{part}_units"] = [units(config, name).require() for name in mix]
        data["centroids"] = [centroids_file(config)]
        data |= {"start_from": [start.path]} if start else {}
        run_training(config, "vocoder", "vocoder", data, folder)

    inputs = config.shaping("vocoder", "vocoder")
    inputs |= {"units": units_hash(config, sources.vocoder), "start": start and start.key}
    parent, passes = config.options.expdir, partial(forecast.of_vocoder, config)
    return Result(parent, "vocoder", NUMBER, inputs, VERSION, fill=fill, forecast=passes)


def _skipped(config: Configuration) -> str | None:
    return config.reuse.spares(VOCODER) or config.lacks_vocoder


STAGES = [Stage(NUMBER, TITLE, lambda c: [vocoder(c)], _skipped)]
