"""Stage 2: each data directory as a checked, formatted set and a table of transcripts."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from espnet_speechgpt.corpus.checking import DurationLimits
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.formatting import format_shard, list_recordings, merge_formatted
from espnet_speechgpt.corpus.tables import optional_table, write_table
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast.sampling import of_formatting
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.stage import Result, Stage

NUMBER, AUDIO_VERSION, TEXT_VERSION = 2, 2, 1


@cache
def audio(config: Configuration, name: str) -> Result:
    options, source = config.options, config.options.datadir / name
    limits = [options.min_wav_duration, options.max_wav_duration]
    seconds = limits if name in config.sources.encoded else None  # a test set is never filtered

    def fill(folder: Path) -> None:
        jobs = min(options.nj, list_recordings(source, folder))
        with run_jobs(folder, format_audio, jobs, seconds=seconds or []):
            merge_formatted(source, folder, jobs, audio(config, name).path)

    inputs = {"tables": config.sources.audio_stamp(name), "seconds": seconds}
    parent, cost = options.dumpdir / "audio", partial(of_formatting, config, name)
    return Result(parent, name, NUMBER, inputs, AUDIO_VERSION, fill=fill, forecast=cost)


def format_audio(job: Job, seconds: list[float]) -> None:
    format_shard(job.folder, DurationLimits(*seconds), job.number, job.total)


def audio_hash(config: Configuration, name: str) -> str:
    """The samples' own hash, so that a corpus that only moved changes nothing after this stage."""
    result = audio(config, name)
    return FormattedSet(result.path).fingerprint if result.done else result.key


def sets_with_audio(config: Configuration) -> list[str]:
    return [name for name in config.sets if not config.sources.units_file(name)]


@cache
def text(config: Configuration, name: str) -> Result:
    def fill(folder: Path) -> None:
        write_table(folder / "text", optional_table(config.options.datadir / name / "text"))

    inputs = {"table": config.sources.table_hash(name, "text")}
    return Result(config.options.dumpdir / "text", name, NUMBER, inputs, TEXT_VERSION, fill=fill)


def _results(config: Configuration) -> Iterator[Result]:
    for benchmark in config.benchmarks:  # a fault in one shouldn't wait for stage 13
        config.items(benchmark)
    yield from (text(config, name) for name in config.sets)  # first, as its faults show sooner
    yield from (audio(config, name) for name in sets_with_audio(config))


STAGES = [Stage(NUMBER, "check and format it", _results)]
