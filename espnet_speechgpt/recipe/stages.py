"""The stages by number, and running one."""

import argparse
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from espnet_speechgpt.recipe import (
    conversations,
    evaluating,
    packing,
    publishing,
    speech,
    tokens,
    trainings,
)
from espnet_speechgpt.recipe.jobs import training_slot
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    title: str
    work: Callable[[Plan], Iterable[Work]] = lambda plan: ()  # each piece is done only once
    always: Callable[[Plan], None] | None = None  # runs after the work, every time
    if_skipped: str = "this recipe has no config for it"
    applies: Callable[[Plan], bool] = lambda plan: True
    preview: Callable[[Plan], None] = lambda plan: log.info("would run")  # of `always`


def _with_vocoder(title: str, work: Callable, always: Callable | None = None) -> Stage:
    reason = "it needs audio, and the units came from files"
    return Stage(title, work, always, reason, lambda plan: plan.has_vocoder)


STAGES = {
    1: Stage("prepare data", always=speech.prepare_data),
    2: Stage("check and format it", speech.format_data),
    3: Stage("learn the k-means codebook", speech.learn_units),
    4: Stage("extract units", speech.extract_units),
    5: _with_vocoder("train the vocoder", trainings.train_vocoder),
    6: Stage(
        "train text-to-unit", trainings.train_text2unit, applies=lambda plan: plan.has_text2unit
    ),
    7: Stage("build SpeechInstruct", conversations.build_instruct),
    8: Stage("expand the vocabulary, tokenise", tokens.tokenize),
    9: Stage("LM stage 1, modality adaptation", partial(trainings.train_lm, "lm1")),
    10: Stage("LM stage 2, cross-modal instructions", partial(trainings.train_lm, "lm2")),
    11: Stage("LM stage 3, chain of modality", partial(trainings.train_lm, "lm3")),
    12: _with_vocoder("pack", packing.pack, packing.point_at_model),
    13: _with_vocoder("decode the test sets", evaluating.decode),
    14: _with_vocoder("score and report", evaluating.score, evaluating.report),
    15: Stage(
        "upload",
        always=publishing.publish,
        preview=publishing.show_card,
        if_skipped="give --hf_repo to upload",
        applies=lambda plan: bool(plan.options.hf_repo),
    ),
}


def is_selected(number: int, options: argparse.Namespace) -> bool:
    return options.stage <= number <= options.stop_stage and number not in options.skip_stages


def _spared(number: int, plan: Plan) -> str | None:
    """Why a finished model's parts leave nothing for this stage."""
    reuse = plan.reuse
    if reuse.model and 3 <= number <= 12:
        return "--download_model is used as it is, without --finetune"
    if number == 3 and reuse.codebook:
        return f"the units are those of {reuse.codebook.path.parent}"
    if number == 5 and reuse.vocoder and not reuse.trains_vocoder:
        return f"the vocoder is that of {reuse.vocoder.path.parent}"
    if 6 <= number <= 11 and reuse.lm and not reuse.trains_lm:
        return f"the LM is that of {reuse.lm.path.parent}"
    return None


def run_stage(number: int, options: argparse.Namespace) -> None:
    if not is_selected(number, options):
        return
    training_slot(options)  # refuses what can't work now, not hours later
    stage, plan = STAGES[number], Plan(options)
    log.info("Stage %d: %s", number, stage.title, extra={"indent": ""})
    if reason := _spared(number, plan):
        log.info("skipped: %s", reason)
        return
    if not stage.applies(plan):
        log.info("skipped: %s", stage.if_skipped)
        return
    pieces = list(stage.work(plan))
    if not pieces and not stage.always:
        log.info("skipped: this recipe has nothing for it")
    for result, fill, resumes in pieces:
        if result.done:
            log.info("up to date: %s", result.path)
        elif options.dry_run:
            log.info("would make %s", result.parent / result.name)
        else:
            started = time.monotonic()
            with result.building(resumes) as folder:
                fill(folder)
            log.info("made %s in %.0f s", result.path, time.monotonic() - started)
    if stage.always and not options.dry_run:
        stage.always(plan)
    elif stage.always and not pieces:
        stage.preview(plan)
