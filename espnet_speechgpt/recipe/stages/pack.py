"""Stage 12: the model folder and its zip, from trained parts and from those of other models."""

import logging
from functools import cache, partial
from pathlib import Path

from espnet_speechgpt.artefacts.atomic import point
from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages import frozen
from espnet_speechgpt.recipe.stages.codebook import codebook
from espnet_speechgpt.recipe.stages.lm import lm_after
from espnet_speechgpt.recipe.stages.manifest import manifest_of
from espnet_speechgpt.recipe.stages.vocoder import vocoder
from espnet_speechgpt.zoo import assembly
from espnet_speechgpt.zoo.archive import write_zip
from espnet_speechgpt.zoo.contents import LM, VOCODER
from espnet_speechgpt.zoo.manifest import FILE as MANIFEST
from espnet_speechgpt.zoo.origins import Origin, read_origins, write_origins
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

NUMBER, VERSION = 12, 2
log = logging.getLogger(__name__)


@cache
def pack(config: Configuration) -> Result:
    settings = config.inference_settings
    if config.frozen:
        parts = {name: part for name in frozen.NUMBERS if (part := frozen.part_of(config, name))}
    else:
        parts = {LM: lm_after(config, config.lm_stages)}

    def fill(folder: Path) -> None:
        model = folder / "model"
        for part in (codebook(config), *parts.values(), vocoder(config)):
            part.require()
        assembly.add_codebook(model, codebook(config).path)
        if config.frozen:
            _add_frozen_lm(config, parts, model)
        else:
            _add_lm(config, parts[LM], model)
        _add_vocoder(config, model)
        assembly.add_checksums(model)
        manifest = manifest_of(config, list(VocoderFolder(model / VOCODER).speakers))
        assembly.add_manifest(model, manifest.with_defaults(settings))
        write_zip(model, folder / "model.zip")

    inputs = settings.model_dump() | {name: part.key for name, part in parts.items()}
    inputs["vocoder"] = vocoder(config).key
    if config.frozen:
        inputs |= {"system": config.system, "wordings": fingerprint(config.wordings.model_dump())}
    inputs["set"] = settings.model_dump(exclude_unset=True)  # the model has defaults for the rest
    inputs["language"] = config.language.code
    inputs["reply_speakers"] = config.instruct_settings.reply_speakers
    if config.reuse.lm:
        inputs["manifest"] = config.sources.hash(config.reuse.lm.path.with_name(MANIFEST))
    parent, cost = config.options.expdir, partial(forecast.of_pack, config)
    return Result(parent, "pack", NUMBER, inputs, VERSION, fill=fill, resumes=False, forecast=cost)


def final_model(config: Configuration) -> Result | Given:
    """The model that is decoded and uploaded: a downloaded one, or stage 12's."""
    return config.reuse.model or pack(config)


def point_at_model(config: Configuration) -> None:
    if config.reuse.model:  # the links stay with the model that was trained here
        return
    expdir, packed = config.home, pack(config).require()
    expdir.mkdir(exist_ok=True)
    for name in ("model", "model.zip"):
        point(expdir / name, packed / name)
    log.info("the model is %s", expdir / "model")


def _add_lm(config: Configuration, last: Result | Given, model: Path) -> None:
    if not config.lm_stages:
        assembly.add_lm(model, last.model)
        return
    assembly.add_trained_lm(model, last.path)
    if start := config.reuse.lm:
        name = config.options.lm_from or config.options.download_model
        origins = [*read_origins(start.path), Origin.of("fine-tuned from", name)]
    else:
        origins = [Origin.of("backbone", config.token_settings.backbone)]
    write_origins(model / LM, origins)


def _add_frozen_lm(config: Configuration, parts: dict[str, Result | Given], model: Path) -> None:
    assembly.add_frozen_lm(model, {name: part.model for name, part in parts.items()}, config.system)
    start = config.reuse.lm
    origins = read_origins(start.path) if start else []
    if start and config.frozen_parts:
        name = config.options.lm_from or config.options.download_model
        origins.append(Origin.of("fine-tuned from", name))
    if config.new_backbone:
        origins = [origin for origin in origins if origin.role != "backbone"]
        origins.append(Origin.of("backbone", config.token_settings.backbone))
    write_origins(model / LM, origins)


def _add_vocoder(config: Configuration, model: Path) -> None:
    if not config.trains_vocoder:
        assembly.copy_part(vocoder(config).model, model / VOCODER)
        return
    start = config.reuse.vocoder
    assembly.add_trained_vocoder(model, vocoder(config).path, start.path if start else None)
    if start:
        name = config.options.vocoder_from or config.options.download_model
        origins = [*read_origins(start.path), Origin.of("vocoder fine-tuned from", name)]
        write_origins(model / VOCODER, origins)


def _skipped(config: Configuration) -> str | None:
    return config.reuse.spares() or config.lacks_vocoder


STAGES = [Stage(NUMBER, "pack", lambda config: [pack(config)], _skipped, point_at_model)]
