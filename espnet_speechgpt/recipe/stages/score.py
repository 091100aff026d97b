"""Stage 14: the scores of what was decoded, and the report."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.artefacts.downloads import is_url, without_secrets
from espnet_speechgpt.corpus.audio import load_audio
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.evaluation import page
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.languages import is_judged
from espnet_speechgpt.evaluation.report import Report, unmeasured
from espnet_speechgpt.evaluation.runs import write_run
from espnet_speechgpt.evaluation.scoring import score_set
from espnet_speechgpt.evaluation.settings import JudgeSettings
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.settings import LanguageSettings
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.decode import decoded, decoding_defaults
from espnet_speechgpt.recipe.stages.formatting import audio, audio_hash, text
from espnet_speechgpt.recipe.stages.frozen import part_of
from espnet_speechgpt.recipe.stages.lm import lm
from espnet_speechgpt.recipe.stages.pack import final_model, pack, point_at_model
from espnet_speechgpt.recipe.stages.text2unit import text2unit
from espnet_speechgpt.recipe.stages.vocoder import vocoder
from espnet_speechgpt.settings import Settings
from espnet_speechgpt.zoo.manifest import InferenceSettings, Manifest
from espnet_speechgpt.zoo.origins import public_name

NUMBER, VERSION = 14, 3
log = logging.getLogger(__name__)


def scored(config: Configuration, name: str) -> Result:
    source, judge = decoded(config, name), config.evaluation_settings.judge
    language = config.language.model_dump(include={"code", "metrics", "normalizer"})

    def fill(folder: Path) -> None:
        orders = {"source": source.require(), "judge": judge, "language": language}
        with run_jobs(folder, score, 0, config.options.ngpu, True, **orders):
            pass

    inputs = language | {"decoded": source.key, "precision": judge.precision}
    inputs |= judge.model_dump(include={"shared_padding"}, exclude_defaults=True)
    inputs["judge"] = config.sources.pretrained_hash(judge.model)
    parent, cost = config.options.expdir, partial(forecast.of_scoring, config, name)
    return Result(parent, f"score-{name}", NUMBER, inputs, VERSION, fill=fill, forecast=cost)


def score(job: Job, source: Path, judge: JudgeSettings, language: LanguageSettings) -> None:
    @cache
    def load_judge() -> Any:  # only if a measure has speech
        from espnet_speechgpt.evaluation.judge import Judge

        return Judge(judge, language.code, job.device)

    score_set(
        source,
        load_judge if is_judged(language.code) else None,
        Comparer(language.normalizer),
        language.metrics,
        job.folder,
    )


def report(config: Configuration) -> None:
    point_at_model(config)
    given, expdir = config.options.download_model, config.home
    name = without_secrets(given) if is_url(given) else given
    name = name if config.reuse.model else f"{pack(config).path.name}/model"
    results, sets = scores_so_far(config, name), {}
    for name in results.sets:
        folders = decoded(config, name).path, scored(config, name).path
        sets[name] = page.SetFiles(*folders, _recordings(config, name))
    trainings = {"vocoder": vocoder(config).path} if config.trains_vocoder else {}
    trainings |= {"text2unit": text2unit(config).path} if config.has_text2unit else {}
    trainings |= {stage.name: lm(config, stage).path for stage in config.lm_stages}
    trainings |= {p: each.path for p in config.frozen_parts if (each := part_of(config, p))}
    # The page can fail, so the last run's three files stay until it is made.
    html = page.render(results, sets, trainings, config.unit_settings.num_units)
    expdir.mkdir(exist_ok=True)
    write_text(path := expdir / "report.html", html)
    write_run(expdir, _settings(config), {name: files.scored for name, files in sets.items()})
    results.write(expdir)
    log.info("\n%s\nWith examples: %s", results.markdown(), path, extra={"indent": ""})


def _settings(config: Configuration) -> dict[str, Any]:
    """All that a user may have changed between two runs."""
    groups: dict[str, Settings] = {"language": config.language, "units": config.unit_settings}
    groups |= {"instruct": config.instruct_settings, "tokens": config.token_settings}
    groups |= {"inference": config.inference_settings, "evaluation": config.evaluation_settings}
    settings = {name: group.model_dump(mode="json") for name, group in groups.items()}
    settings |= {name: config.shaping(kind, name) for name, kind in config.trainings.items()}
    data = {name: [audio_hash(config, name), text(config, name).key] for name in config.sets}
    return settings | {"train_set": config.sources.train, "data": data}


def scores_so_far(config: Configuration, model: str) -> Report:
    folders = {name: s.path for name in config.evaluated if (s := scored(config, name)).done}
    defaults = InferenceSettings.parse(decoding_defaults(config), "--inference_args")
    manifest, evaluation = Manifest.read(final_model(config).model), config.evaluation_settings
    manifest = manifest.with_defaults(defaults).seeded(evaluation.seed)
    settings = manifest.model_dump(include={"voice", "sampling"})
    settings |= config.language.model_dump(include={"code", "normalizer"})
    settings |= {"precision": evaluation.precision, "judge_precision": evaluation.judge.precision}
    settings |= {"judge_padding": "shared"} if evaluation.judge.shared_padding else {}
    report = Report.read(model, public_name(evaluation.judge.model), settings, folders)
    report.unmeasured.update(unmeasured(report.sets, manifest, is_judged(config.language.code)))
    return report


def _recordings(config: Configuration, name: str) -> Callable[[str], np.ndarray | None]:
    @cache
    def by_id() -> dict[str, Callable[[], np.ndarray]]:
        if name not in config.benchmarks:
            return {u.id: u.samples for u in FormattedSet(audio(config, name).require())}
        items = config.items(name)
        return {
            item.id: partial(load_audio, item.recordings["audio"])
            for item in items
            if "audio" in item.recordings
        }

    return lambda id: by_id()[id]() if id in by_id() else None


def _results(config: Configuration) -> list[Result]:
    return [scored(config, name) for name in config.evaluated]


STAGES = [Stage(NUMBER, "score and report", _results, lambda c: c.lacks_vocoder, report)]
