"""Stage 3: the speech tokenizer."""

import logging
from functools import cache, partial
from pathlib import Path

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.formatting import audio, audio_hash, sets_with_audio
from espnet_speechgpt.tokenizer.codebook import CENTROIDS, Codebook, UnitSettings
from espnet_speechgpt.zoo.contents import CODEBOOK
from espnet_speechgpt.zoo.origins import Origin, write_origins

NUMBER, TITLE, VERSION = 3, "learn the k-means codebook", 1
# These count only when they are changed, so that a released codebook keeps its key and its units.
_OPTIONAL = ("tokenizer", "deduplicate", "varied_copies", "listening", "pin_encoder")
log = logging.getLogger(__name__)


@cache
def codebook(config: Configuration) -> Result | Given:
    if config.reuse.codebook:
        return config.reuse.codebook
    settings, sources = config.unit_settings, config.sources
    # Where other units do the listening, the main ones need only what the model will say.
    learned, spoken = sources.codebook, sources.vocoder if settings.listening else {}

    only_checked = settings.centroids and not settings.listening  # on any audio

    def note_outside(folder: Path) -> None:
        log.info("the units come from files, so there is no encoder and nothing to learn")
        units = settings.num_units, settings.layer, False
        Codebook(*units, deduplicate=settings.deduplicate).write(folder)

    def learn(folder: Path) -> None:
        mix = dict.fromkeys(sets_with_audio(config), 1.0) if only_checked else learned
        corpora = [[(audio(config, n).require(), w) for n, w in m.items()] for m in (mix, spoken)]
        ngpu = 0 if only_checked else config.options.ngpu
        with run_jobs(folder, learn_codebook, ngpu=ngpu, corpora=corpora, settings=settings):
            origins = {"encoder": settings.encoder, "k-means": settings.centroids}
            write_origins(folder, (Origin.of(role, name) for role, name in origins.items() if name))

    inputs = settings.model_dump(include={"num_units", "layer"})
    if config.has_encoder:
        mix = {} if only_checked else learned
        inputs = settings.model_dump(exclude=set(_OPTIONAL)) | {
            "encoder": sources.pretrained_hash(settings.encoder),
            "centroids": sources.hash(settings.centroids),
            "audio": [(audio_hash(config, name), weight) for name, weight in mix.items()],
        }
    inputs |= settings.model_dump(include=set(_OPTIONAL), exclude_defaults=True)
    if settings.listening:
        inputs["listening"] = settings.listening.model_dump()
        inputs["spoken"] = [(audio_hash(config, name), weight) for name, weight in spoken.items()]
    fill = learn if config.has_encoder else note_outside
    cost = partial(forecast.of_codebook, config) if config.has_encoder else tuple
    parent = config.options.expdir
    return Result(parent, "codebook", NUMBER, inputs, VERSION, fill=fill, forecast=cost)


def learn_codebook(
    job: Job, corpora: list[list[tuple[Path, float]]], settings: UnitSettings
) -> None:
    from espnet_speechgpt.devices import pick_device
    from espnet_speechgpt.tokenizer import interface

    sets, spoken = ([(FormattedSet(path), weight) for path, weight in mix] for mix in corpora)
    interface.learn_codebook(sets, settings, job.folder, pick_device(job.device), spoken)


@cache
def codebook_hash(config: Configuration) -> str:
    """The codebook's own hash: k-means on another machine may find other centroids."""
    result = codebook(config)
    return Codebook.read(result.path).fingerprint if result.done else result.key


def centroids_file(config: Configuration) -> Path | None:
    """The codebook's centroids, unless the units came from files without them."""
    return codebook(config).require() / CENTROIDS if config.has_encoder else None


STAGES = [Stage(NUMBER, TITLE, lambda c: [codebook(c)], lambda c: c.reuse.spares(CODEBOOK))]
