"""Stages 13 to 15: what a model scores, and publishing it."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.downloads import is_url, without_secrets
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.merging import merge_decoded
from espnet_speechgpt.evaluation.report import Report
from espnet_speechgpt.evaluation.settings import DecodingOrders, ScoringOrders
from espnet_speechgpt.instruct.settings import SampleSettings
from espnet_speechgpt.recipe.jobs import run_jobs
from espnet_speechgpt.recipe.packing import point_at_model
from espnet_speechgpt.recipe.plan import Plan, model_in
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.zoo.card import write_card
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.origins import public_name
from espnet_speechgpt.zoo.upload import upload

log = logging.getLogger(__name__)


def decode(plan: Plan) -> Iterator[Work]:
    def fill(name: str, folder: Path) -> None:
        orders = DecodingOrders(
            model=model_in(plan.model),
            defaults=plan.decoding_defaults,
            precision=plan.evaluation_settings.precision,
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
        write_yaml(folder / "decoding.yaml", orders.model_dump(mode="json"))
        jobs = min(plan.options.nj, corpus.size)
        run_jobs(folder, "decode", [folder], jobs, plan.options.ngpu, decoding=True)
        merge_decoded(folder, jobs)

    for name in plan.options.test_sets:
        yield Work(plan.decode(name), partial(fill, name), resumes=True)


def score(plan: Plan) -> Iterator[Work]:
    def fill(name: str, folder: Path) -> None:
        orders = ScoringOrders(
            decoded=plan.decode(name).require(),
            judge=plan.evaluation_settings.judge,
            **plan.language.model_dump(include={"code", "metrics", "normalizer"}),
        )
        write_yaml(folder / "scoring.yaml", orders.model_dump(mode="json"))
        run_jobs(folder, "score", [folder], ngpu=plan.options.ngpu, decoding=True)

    for name in plan.options.test_sets:
        yield Work(plan.score(name), partial(fill, name), resumes=True)


def report(plan: Plan) -> None:
    point_at_model(plan)
    given = plan.options.download_model
    name = without_secrets(given) if is_url(given) else given
    made = _report(plan, name if plan.reuse.model else f"{plan.pack.path.name}/model")
    made.write(plan.options.expdir)
    log.info("\n%s", made.markdown(), extra={"indent": ""})


def _report(plan: Plan, model: str) -> Report:
    """Of the test sets that this model has been scored on."""
    scores = {name: plan.score(name) for name in plan.options.test_sets}
    folders = {name: score.path for name, score in scores.items() if score.done}
    judge = public_name(plan.evaluation_settings.judge.model)
    return Report.read(model, judge, plan.language.metrics, folders)


def card(plan: Plan) -> str:
    model, repo = ModelFolder(model_in(plan.model)), plan.options.hf_repo
    scored = _report(plan, repo)
    stages = [*["vocoder"] * plan.trains_vocoder, *plan.lm_stages]
    training = {name: plan.training_configs[name] for name in stages}
    if plan.lm_stages:
        # Only these, as others hold paths and commands.
        rows = {*plan.lm_stages, *([] if plan.reuse.lm else ["layers", "prune_vocabulary"])}
        shown: dict[str, Any] = dict.fromkeys([*SampleSettings.model_fields, "reply_format"], True)
        shown |= {stage: {"pair_passes", "dialogue_passes", "replay"} for stage in plan.lm_stages}
        training["tokens"] = plan.token_settings.model_dump(include=rows)
        training["instruct"] = plan.instruct_settings.model_dump(include=shown)
    results = scored.markdown().removeprefix("# Results") if scored.sets else ""
    return write_card(model, repo, plan.card_settings, results, training)


def show_card(plan: Plan) -> None:
    log.info("would upload to %s", plan.options.hf_repo)
    if plan.model.done:
        print(card(plan))


def publish(plan: Plan) -> None:
    options = plan.options
    address = upload(model_in(plan.model), card(plan), options.hf_repo, options.hf_private)
    log.info("the model is at %s", address)
