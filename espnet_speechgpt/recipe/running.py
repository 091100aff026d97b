"""The stages in order, and running one."""

import argparse
import logging
import os
import time
from functools import partial
from importlib import import_module
from itertools import chain
from pkgutil import iter_modules
from typing import BinaryIO

from espnet_speechgpt.artefacts.lock import lock_or_refuse
from espnet_speechgpt.cluster.progress import heartbeat
from espnet_speechgpt.recipe import preflight, stages
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import training_slot
from espnet_speechgpt.recipe.stage import Result, Stage

_MODULES = [import_module(f"{stages.__name__}.{m.name}") for m in iter_modules(stages.__path__)]
STAGES: list[Stage] = list(chain(*(getattr(module, "STAGES", []) for module in _MODULES)))
STAGES.sort(key=lambda stage: (stage.number, bool(stage.frozen)))
DATA_CHECKS = 2  # the first stage that finds the data directories filled
log = logging.getLogger(__name__)


def is_selected(number: int, options: argparse.Namespace) -> bool:
    return options.stage <= number <= options.stop_stage and number not in options.skip_stages


def check_run(options: argparse.Namespace) -> None:
    """Refuse what can't work now, not hours later."""
    training_slot(options)
    preflight.check_settings(Configuration(options), partial(is_selected, options=options))


def run_stage(stage: Stage, options: argparse.Namespace) -> None:
    config = Configuration(options)  # anew, as the stages before may have changed the files
    if not stage.belongs_to(config):
        return
    if stage.number == DATA_CHECKS:
        preflight.check_data(config)
    log.info("Stage %d: %s", stage.number, stage.title, extra={"indent": ""})
    if reason := stage.skipped(config):
        log.info("skipped: %s", reason)
        return
    results = [result for result in stage.results(config) if isinstance(result, Result)]
    if not results and not stage.always:
        log.info("skipped: this recipe has nothing for it")
    for result in results:
        if result.done:
            log.info("up to date: %s", result.path)
        elif options.dry_run:
            log.info("would make %s%s", result.parent / result.name, result.differences())
            for line in forecast.lines(result.forecast):
                log.info("  %s", line)
        else:
            if differences := result.differences():
                log.info("making %s%s", result.parent / result.name, differences)
            started = time.monotonic()
            with result.building(result.resumes) as folder, heartbeat(result.name):
                result.fill(folder)
            log.info("made %s in %.0f s", result.path, time.monotonic() - started)
    if stage.always and not options.dry_run:
        stage.always(config)
    elif stage.always and not results:
        stage.preview(config)


def lock_run(options: argparse.Namespace) -> list[BinaryIO]:
    """Keep other runs out of the recipe's folders, while any process has these files open."""
    if options.dry_run:
        return []
    folders = {folder.resolve(): folder for folder in (options.expdir, options.dumpdir)}
    return [
        lock_or_refuse(folder, "run.sh")
        for folder in folders.values()
        if not folder.exists() or os.access(folder, os.W_OK)  # a read-only one can't come to harm
    ]
