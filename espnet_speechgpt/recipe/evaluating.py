"""Stages 13 and 14: what a model makes of the test sets and benchmarks, and its scores."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.downloads import is_url, without_secrets
from espnet_speechgpt.artefacts.whole import write_text
from espnet_speechgpt.corpus.audio import load_audio
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation import page
from espnet_speechgpt.evaluation.benchmarks import read_items
from espnet_speechgpt.evaluation.merging import merge_decoded
from espnet_speechgpt.evaluation.report import Report
from espnet_speechgpt.evaluation.settings import (
    BenchmarkOrders,
    DecodingOrders,
    ScoringOrders,
    TestSetOrders,
)
from espnet_speechgpt.recipe.jobs import run_jobs
from espnet_speechgpt.recipe.packing import point_at_model
from espnet_speechgpt.recipe.plan import Plan, model_in
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.zoo.manifest import InferenceSettings, Manifest
from espnet_speechgpt.zoo.origins import public_name

ITEMS_A_JOB = 32  # fewer don't repay its start
log = logging.getLogger(__name__)


def decode(plan: Plan) -> Iterator[Work]:
    def fill(name: str, folder: Path) -> None:
        model = model_in(plan.model)
        what, size = (_benchmark if name in plan.benchmarks else _test_set)(plan, name)
        chosen = plan.evaluation_settings.model_dump(include={"precision", "seed"})
        orders = DecodingOrders(model=model, defaults=plan.decoding_defaults, what=what, **chosen)
        write_yaml(folder / "decoding.yaml", orders.model_dump(mode="json"))
        jobs = min(plan.options.nj, size)
        run_jobs(folder, "decode", [folder], jobs, plan.options.ngpu, decoding=True)
        merge_decoded(folder, jobs)

    for name in plan.evaluated:
        yield Work(plan.decode(name), partial(fill, name), resumes=True)


def _test_set(plan: Plan, name: str) -> tuple[TestSetOrders | BenchmarkOrders, int]:
    orders = TestSetOrders(
        audio=plan.audio[name].require(),
        text=plan.text[name].require() / "text",
        dialogues=list(filter(None, map(plan.sources.dialogues, (TRAIN, VALID, TEST)))),
        skip_bad_records=plan.instruct_settings.skip_bad_records,
        wordings=plan.wordings,
        text2unit=plan.text2unit.require() / "model" if plan.has_text2unit else None,
        beam=plan.instruct_settings.speaking.beam,
        counts=plan.counts(name),
    )
    corpus, transcripts = FormattedSet(orders.audio), read_table(orders.text)
    if not any(utterance.id in transcripts for utterance in corpus):
        raise ValueError(f"{plan.options.datadir / name}/text has nothing to score against")
    return orders, corpus.size


def _benchmark(plan: Plan, name: str) -> tuple[TestSetOrders | BenchmarkOrders, int]:
    (kind, file), count = plan.benchmarks[name], plan.evaluation_settings.benchmark_count
    before = model_in(plan.backbone) if plan.lm_stages else None
    size = min(len(read_items(kind, file)), count or math.inf)
    orders = BenchmarkOrders(kind=kind, file=file, count=count, before=before)
    return orders, math.ceil(size / ITEMS_A_JOB)


def score(plan: Plan) -> Iterator[Work]:
    def fill(name: str, folder: Path) -> None:
        orders = ScoringOrders(
            decoded=plan.decode(name).require(),
            judge=plan.evaluation_settings.judge,
            **plan.language.model_dump(include={"code", "metrics", "normalizer"}),
        )
        write_yaml(folder / "scoring.yaml", orders.model_dump(mode="json"))
        run_jobs(folder, "score", [folder], ngpu=plan.options.ngpu, decoding=True)

    for name in plan.evaluated:
        yield Work(plan.score(name), partial(fill, name), resumes=True)


def report(plan: Plan) -> None:
    point_at_model(plan)
    given, expdir = plan.options.download_model, plan.options.expdir
    name = without_secrets(given) if is_url(given) else given
    made = scores_so_far(plan, name if plan.reuse.model else f"{plan.pack.path.name}/model")
    sets = {
        name: page.SetFiles(plan.decode(name).path, plan.score(name).path, _recordings(plan, name))
        for name in made.sets
    }
    trainings = {"vocoder": plan.vocoder.path} if plan.trains_vocoder else {}
    trainings |= {"text2unit": plan.text2unit.path} if plan.has_text2unit else {}
    trainings |= {stage: plan.lm(stage).path for stage in plan.lm_stages}
    # The page can fail, so the last run's three files stay until it is made.
    html = page.render(made, sets, trainings, plan.unit_settings.num_units)
    write_text(expdir / "report.html", html)
    made.write(expdir)
    log.info(
        "\n%s\nWith examples: %s", made.markdown(), expdir / "report.html", extra={"indent": ""}
    )


def scores_so_far(plan: Plan, model: str) -> Report:
    scores = {name: plan.score(name) for name in plan.evaluated}
    folders = {name: score.path for name, score in scores.items() if score.done}
    defaults = InferenceSettings.parse(plan.decoding_defaults, "--inference_args")
    manifest, evaluation = Manifest.read(model_in(plan.model)), plan.evaluation_settings
    manifest = manifest.with_defaults(defaults).seeded(evaluation.seed)
    settings = manifest.model_dump(include={"voice", "sampling"})
    settings |= plan.language.model_dump(include={"code", "normalizer"})
    settings |= {"precision": evaluation.precision, "judge_precision": evaluation.judge.precision}
    return Report.read(model, public_name(evaluation.judge.model), settings, folders)


def _recordings(plan: Plan, name: str) -> Callable[[str], np.ndarray | None]:
    @cache
    def by_id() -> dict[str, Callable[[], np.ndarray]]:
        if name not in plan.benchmarks:
            return {u.id: u.samples for u in FormattedSet(plan.audio[name].require())}
        items = read_items(*plan.benchmarks[name])
        return {item.id: partial(load_audio, item.recordings["audio"]) for item in items}

    return lambda id: by_id()[id]() if id in by_id() else None
