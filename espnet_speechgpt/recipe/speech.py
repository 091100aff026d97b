"""Stages 1 to 4: from corpora to units."""

import logging
import shlex
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.cluster.submit import JOB, submit
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.formatting import list_recordings, merge_formatted
from espnet_speechgpt.corpus.tables import optional_table, write_table
from espnet_speechgpt.instruct.pairs import PairSource
from espnet_speechgpt.recipe.options import device_name, launcher
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.codebook import Codebook
from espnet_speechgpt.units.dump import merge_shards
from espnet_speechgpt.units.given import import_units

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
    for name, audio in plan.audio.items():
        yield Work(audio, partial(_format_audio, plan, name), resumes=True)


def _format_text(plan: Plan, name: str, folder: Path) -> None:
    write_table(folder / "text", optional_table(plan.options.datadir / name / "text"))


def _format_audio(plan: Plan, name: str, folder: Path) -> None:
    source, audio = plan.options.datadir / name, plan.audio[name]
    jobs = min(plan.options.nj, list_recordings(source, folder))
    arguments = [folder, *(audio.made_from["seconds"] or []), "--job", JOB, "--jobs", jobs]
    submit(launcher(gpus=0), folder, "format_audio", arguments, 0, jobs)
    merge_formatted(source, folder, jobs, audio.path)


def learn_units(plan: Plan) -> Iterator[Work]:
    settings = plan.unit_settings

    def note_outside(folder: Path) -> None:
        log.info("the units come from files, so there is no encoder and nothing to learn")
        Codebook.outside(settings).write(folder)

    def fill(folder: Path) -> None:
        mix = {} if settings.centroids else plan.sources.train
        corpora = [(FormattedSet(plan.audio[name].require()), mix[name]) for name in mix]
        from espnet_speechgpt.devices import pick_device
        from espnet_speechgpt.units.kmeans import learn_codebook

        learn_codebook(corpora, settings, folder, pick_device(device_name(plan.options)))

    yield Work(plan.codebook, fill if plan.has_encoder else note_outside)


def extract_units(plan: Plan) -> Iterator[Work]:
    for name, units in plan.units.items():
        yield Work(units, partial(_extract, plan, name), resumes=True)


def _extract(plan: Plan, name: str, folder: Path) -> None:
    options, codebook = plan.options, plan.codebook.require()
    if given := plan.sources.units_file(name):
        import_units(given, Codebook.read(codebook), folder)
        return
    corpus = FormattedSet(plan.audio[name].require())
    jobs = min(options.nj, corpus.size)
    arguments = [codebook, corpus.folder, folder, "--job", JOB, "--jobs", jobs]
    arguments += ["--device", device_name(options), "--precision", plan.unit_settings.precision]
    submit(launcher(options.ngpu), folder, "extract_units", arguments, options.ngpu, jobs)
    merge_shards(corpus, Codebook.read(codebook), folder, jobs)


def pairs_of(plan: Plan, name: str) -> PairSource:
    return PairSource(plan.units[name].require(), plan.text[name].require() / "text")
