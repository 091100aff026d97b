"""Stages 1 to 4: from a corpus to units."""

import logging
import math
import shlex
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.cluster.submit import JOB, submit
from espnet_speechgpt.corpus.formatted import FormattedSet, format_set
from espnet_speechgpt.corpus.kaldi import read_optional_table
from espnet_speechgpt.corpus.tables import write_table
from espnet_speechgpt.recipe.options import device_name, launcher
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.codebook import Codebook
from espnet_speechgpt.units.dump import merge_shards

log = logging.getLogger(__name__)


def prepare_data(plan: Plan) -> None:
    script, options = Path("local/data.sh"), plan.options
    if not script.exists():
        log.info("there is no %s: using %s as it is", script, options.datadir)
    elif subprocess.call(["bash", script, options.datadir, *shlex.split(options.local_data_opts)]):
        raise ValueError(f"{script} failed")


def format_data(plan: Plan) -> Iterator[Work]:
    for name in plan.sets:  # the text first, as a fault in it is quicker to find
        yield Work(plan.text[name], partial(_format_text, plan, name))
    for name in plan.sets:
        yield Work(plan.audio[name], partial(_format_audio, plan, name))


def _format_text(plan: Plan, name: str, folder: Path) -> None:
    table = read_optional_table(plan.options.datadir / name / "text")
    write_table(folder / "text", sorted(table.items()))


def _format_audio(plan: Plan, name: str, folder: Path) -> None:
    shortest, longest = plan.audio[name].made_from["seconds"] or (0, math.inf)
    format_set(plan.options.datadir / name, folder, shortest, longest, plan.options.nj)


def learn_units(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        corpus = FormattedSet(plan.audio[plan.train].require())
        from espnet_speechgpt.devices import pick_device
        from espnet_speechgpt.units.kmeans import learn_codebook

        learn_codebook(corpus, plan.unit_settings, folder, pick_device(device_name(plan.options)))

    yield Work(plan.codebook, fill)


def extract_units(plan: Plan) -> Iterator[Work]:
    for name, units in plan.units.items():
        yield Work(units, partial(_extract, plan, name), resumes=True)


def _extract(plan: Plan, name: str, folder: Path) -> None:
    options = plan.options
    corpus, codebook = FormattedSet(plan.audio[name].require()), plan.codebook.require()
    jobs = min(options.nj, corpus.size)
    arguments = [codebook, corpus.folder, folder, "--job", JOB, "--jobs", jobs]
    arguments += ["--device", device_name(options), "--precision", plan.unit_settings.precision]
    submit(launcher(options), folder, "extract_units", arguments, options.ngpu, jobs)
    merge_shards(corpus, Codebook.read(codebook), folder, jobs)
