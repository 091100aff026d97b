"""Stages 1 to 4: from corpora to units."""

import logging
import os
import shlex
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.lock import lock_or_wait
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.formatting import list_recordings, merge_formatted
from espnet_speechgpt.corpus.tables import optional_table, write_table
from espnet_speechgpt.evaluation.benchmarks import read_items
from espnet_speechgpt.instruct.pairs import PairSource
from espnet_speechgpt.recipe.jobs import run_jobs
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.units.codebook import Codebook
from espnet_speechgpt.units.dump import merge_shards
from espnet_speechgpt.units.given import import_units
from espnet_speechgpt.zoo.origins import Origin, write_origins

log = logging.getLogger(__name__)


def prepare_data(plan: Plan) -> None:
    script, options = Path("local/data.sh"), plan.options
    if not script.exists():
        log.info("there is no %s: using %s as it is", script, options.datadir)
        return
    # Beside the folder, as a script may take the folder's being there to mean that it is filled.
    datadir = options.datadir.resolve()
    datadir.parent.mkdir(parents=True, exist_ok=True)
    home = datadir.parent if os.access(datadir.parent, os.W_OK) else options.expdir
    tell = partial(log.info, "waiting for another run to prepare %s (%s)", options.datadir)
    with lock_or_wait(home / f".{datadir.name}.lock", tell) as lock:
        command = ["bash", str(script), str(options.datadir), *shlex.split(options.local_data_opts)]
        # The script holds the lock too, in case it outlives this run.
        if subprocess.call(command, pass_fds=[lock.fileno()]):
            raise ValueError(f"{script} failed")


def format_data(plan: Plan) -> Iterator[Work]:
    for kind, file in plan.benchmarks.values():  # a fault in one shouldn't wait for stage 13
        read_items(kind, file)
    for name in plan.sets:  # the text first, as a fault in it is quicker to find
        yield Work(plan.text[name], partial(_format_text, plan, name))
    for name, audio in plan.audio.items():
        yield Work(audio, partial(_format_audio, plan, name), resumes=True)


def _format_text(plan: Plan, name: str, folder: Path) -> None:
    write_table(folder / "text", optional_table(plan.options.datadir / name / "text"))


def _format_audio(plan: Plan, name: str, folder: Path) -> None:
    source, audio = plan.options.datadir / name, plan.audio[name]
    jobs = min(plan.options.nj, list_recordings(source, folder))
    run_jobs(folder, "format_audio", [folder, *(audio.made_from["seconds"] or [])], jobs)
    merge_formatted(source, folder, jobs, audio.path)


def learn_units(plan: Plan) -> Iterator[Work]:
    settings = plan.unit_settings

    def note_outside(folder: Path) -> None:
        log.info("the units come from files, so there is no encoder and nothing to learn")
        Codebook.outside(settings).write(folder)

    def fill(folder: Path) -> None:
        # Given centroids are only checked, on any audio.
        mix = dict.fromkeys(plan.audio, 1.0) if settings.centroids else plan.sources.train
        arguments: list[object] = [folder]
        for name, weight in mix.items():
            arguments += ["--audio", plan.audio[name].require(), weight]
        write_yaml(folder / "units.yaml", settings.model_dump(mode="json"))
        run_jobs(
            folder, "learn_codebook", arguments, ngpu=0 if settings.centroids else plan.options.ngpu
        )
        origins = {"encoder": settings.encoder, "k-means": settings.centroids}
        write_origins(folder, (Origin.of(role, name) for role, name in origins.items() if name))

    if isinstance(plan.codebook, Artefact):
        yield Work(plan.codebook, fill if plan.has_encoder else note_outside, resumes=True)


def extract_units(plan: Plan) -> Iterator[Work]:
    for name, units in plan.units.items():
        yield Work(units, partial(_extract, plan, name, 0), resumes=True)
        for copy, varied in enumerate(plan.varied_units(name), 1):
            yield Work(varied, partial(_extract, plan, name, copy), resumes=True)


def _extract(plan: Plan, name: str, copy: int, folder: Path) -> None:
    options, codebook = plan.options, plan.codebook.require()
    if given := plan.sources.units_file(name):
        import_units(given, Codebook.read(codebook), folder)
        return
    corpus = FormattedSet(plan.audio[name].require())
    jobs = min(options.nj, corpus.size)
    arguments = [codebook, corpus.folder, folder, "--precision", plan.unit_settings.precision]
    run_jobs(folder, "extract_units", [*arguments, "--copy", copy], jobs, options.ngpu)
    merge_shards(corpus, Codebook.read(codebook), folder, jobs)


def pairs_of(plan: Plan, name: str) -> PairSource:
    return PairSource(plan.units[name].require(), plan.text[name].require() / "text")


def varied_pairs_of(plan: Plan, name: str) -> list[PairSource]:
    text = plan.text[name].require() / "text"
    return [PairSource(units.require(), text, varied=True) for units in plan.varied_units(name)]
