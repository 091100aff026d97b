"""Stage 4: a unit dump of each set, and of each of its varied copies."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.instruct.pairs import PairSource
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.codebook import codebook, codebook_hash
from espnet_speechgpt.recipe.stages.formatting import audio, audio_hash, text
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.tokenizer.dump import UnitDump, extract_shard, merge_shards
from espnet_speechgpt.tokenizer.given import import_units

NUMBER, VERSION = 4, 1


@cache
def units(config: Configuration, name: str, copy: int = 0) -> Result:
    """A set's unit dump: of the audio as it is, or from `copy` 1 on, of a varied copy."""
    options, precision = config.options, config.unit_settings.precision
    given = config.sources.units_file(name)
    # A set that the model only learns to say is spared the encoder's late layers.
    is_heard = name in config.sources.lm1 | config.sources.valid
    spared = bool(config.unit_settings.listening) and not is_heard and not config.reuse.codebook

    def fill(folder: Path) -> None:
        tokenizer = codebook(config).require()
        if given:
            import_units(given, Codebook.read(tokenizer), folder)
            return
        corpus = FormattedSet(audio(config, name).require())
        jobs = min(options.nj, corpus.size)
        orders = {"tokenizer": tokenizer, "corpus": corpus.folder, "precision": precision}
        with run_jobs(
            folder, extract_units, jobs, options.ngpu, False, **orders, copy=copy, spared=spared
        ):
            merge_shards(corpus, Codebook.read(tokenizer), folder, jobs, not spared)

    inputs: dict[str, Any] = {"codebook": codebook_hash(config)} | ({"copy": copy} if copy else {})
    inputs |= {"listening": False} if spared else {}
    if given:
        inputs["given"] = config.sources.units_stamp(name)
    else:
        inputs |= {"audio": audio_hash(config, name), "precision": precision}
    label = f"varied-{name}" if copy else name
    parent = options.dumpdir / "units"
    cost = tuple if given else partial(forecast.of_units, config, name, not spared)
    return Result(parent, label, NUMBER, inputs, VERSION, fill=fill, forecast=cost)


def extract_units(
    job: Job, tokenizer: Path, corpus: Path, precision: str, copy: int, spared: bool
) -> None:
    from espnet_speechgpt.tokenizer.interface import load_tokenizer

    tokenize = load_tokenizer(tokenizer, job.device, precision)
    if spared:
        tokenize.drop_listening()
    extract_shard(FormattedSet(corpus), tokenize, job.folder, job.number, job.total, copy)


def copies(config: Configuration, name: str) -> range:
    """The numbers of a set's copies: 0, and for training audio those that are varied."""
    wanted = config.instruct_settings.varied_copies
    if isinstance(wanted, dict):
        folders = (config.sources.datadir / each for each in wanted)
        if not config.options.dry_run and (absent := [f for f in folders if not f.exists()]):
            raise ValueError(f"varied_copies: there is no data directory {absent[0]}")
        wanted = wanted.get(name, 0)
    has_audio = name in config.sources.train and not config.sources.units_file(name)
    return range(1 + wanted * has_audio)


def pairs_of(config: Configuration, name: str, copy: int = 0) -> PairSource:
    transcripts = text(config, name).require() / "text"
    return PairSource(units(config, name, copy).require(), transcripts, varied=copy > 0)


def units_hash(config: Configuration, mix: Mix) -> list[tuple[str, float]]:
    def identify(name: str) -> str:
        result = units(config, name)
        if config.sources.units_file(name) and result.done:  # the same if its file only moved
            return UnitDump(result.path).source + codebook_hash(config)
        return result.key

    return [(identify(name), weight) for name, weight in mix.items()]


def pairs_hash(config: Configuration, mix: Mix) -> list[object]:
    return [units_hash(config, mix), [text(config, name).key for name in mix]]


def _results(config: Configuration) -> list[Result]:
    return [units(config, name, n) for name in config.sources.encoded for n in copies(config, name)]


STAGES = [Stage(NUMBER, "extract units", _results, lambda config: config.reuse.spares())]
