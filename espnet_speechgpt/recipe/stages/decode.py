"""Stage 13: what the model makes of the test sets and benchmarks, in a file for each measure."""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.fingerprint import file_stamp, fingerprint
from espnet_speechgpt.cluster.shards import read_shards
from espnet_speechgpt.corpus.entry import TEST
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.settings import BenchmarkOrders, TestSetOrders
from espnet_speechgpt.recipe.configuration import PARTS, Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.formatting import audio, audio_hash, text
from espnet_speechgpt.recipe.stages.pack import final_model
from espnet_speechgpt.recipe.stages.text2unit import text2unit
from espnet_speechgpt.recipe.stages.tokens import backbone
from espnet_speechgpt.settings import override
from espnet_speechgpt.zoo.manifest import InferenceSettings

NUMBER, VERSION = 13, 4
ITEMS_A_JOB = 32  # fewer don't repay its start

type Orders = TestSetOrders | BenchmarkOrders
# What a set's result is made from, and a function for (a job's orders, the most jobs worth having).
type Subject = tuple[dict[str, Any], Callable[[], tuple[Orders, int]]]


@cache
def decoded(config: Configuration, name: str) -> Result:
    inputs, prepare = (_benchmark if name in config.benchmarks else _test_set)(config, name)
    settings = config.evaluation_settings.model_dump(include={"precision", "seed"})
    settings["defaults"] = decoding_defaults(config)

    def fill(folder: Path) -> None:
        model, (what, size) = final_model(config).model, prepare()
        jobs, ngpu = min(config.options.nj, size), config.options.ngpu
        with run_jobs(folder, decode, jobs, ngpu, True, model=model, what=what, **settings):
            lines = sorted(map(json.loads, read_shards(folder, jobs)), key=lambda line: line[:2])
            for measure, records in groupby(lines, lambda line: line[0]):
                write_records(folder / f"{measure}.jsonl", (record for *_, record in records))

    inputs |= settings | {"model": final_model(config).key}
    parent, cost = config.options.expdir, partial(forecast.of_decoding, config, name)
    return Result(parent, f"decode-{name}", NUMBER, inputs, VERSION, fill=fill, forecast=cost)


def decoding_defaults(config: Configuration) -> dict[str, Any]:
    """What `--inference_args` changes in a downloaded model, which isn't packed again."""
    return override({}, config.options.inference_args) if config.reuse.model else {}


def _test_set(config: Configuration, name: str) -> Subject:
    settings, wordings = config.evaluation_settings, config.wordings
    counts = settings.counts_by_set.get(name, settings.counts)
    beam = config.instruct_settings.speaking.beam
    dialogues = list(filter(None, map(config.sources.dialogues, (*PARTS, TEST))))

    def prepare() -> tuple[TestSetOrders, int]:
        orders = TestSetOrders(
            audio=audio(config, name).require(),
            text=text(config, name).require() / "text",
            dialogues=dialogues,
            skip_bad_records=config.instruct_settings.skip_bad_records,
            wordings=wordings,
            text2unit=text2unit(config).model if config.has_text2unit else None,
            beam=beam,
            counts=counts,
        )
        corpus, transcripts = FormattedSet(orders.audio), read_table(orders.text)
        if not any(utterance.id in transcripts for utterance in corpus):
            raise ValueError(f"{config.options.datadir / name}/text has nothing to score against")
        return orders, corpus.size

    return {
        "text2unit": [text2unit(config).key, beam] if config.has_text2unit else None,
        "audio": audio_hash(config, name),
        "text": text(config, name).key,
        "dialogues": config.sources.hashes(dialogues),
        "instructions": fingerprint([wordings.asr_held_out, wordings.tts_held_out]),
        "counts": counts.model_dump(),
    }, prepare


def _benchmark(config: Configuration, name: str) -> Subject:
    kind, file = config.benchmarks[name]
    items, count = config.items(name), config.item_limit(name)

    def prepare() -> tuple[BenchmarkOrders, int]:
        before = backbone(config).model if config.lm_stages else None
        orders = BenchmarkOrders(kind=kind, file=file, count=count, before=before)
        return orders, math.ceil(min(len(items), count or math.inf) / ITEMS_A_JOB)

    recordings = fingerprint([file_stamp(p) for item in items for p in item.recordings.values()])
    listed = config.sources.hash(file if items else None)
    return {kind: listed, "recordings": recordings, "count": count}, prepare


def decode(job: Job, model: Path, what: Orders, precision: str, seed: int, defaults: dict) -> None:
    from espnet_speechgpt.engine.speechgpt import SpeechGPT
    from espnet_speechgpt.evaluation.benchmarking import BenchmarkDecoder
    from espnet_speechgpt.evaluation.decoding import SetDecoder

    engine = SpeechGPT(model, job.device, precision).engine
    chosen = InferenceSettings.parse(defaults, "--inference_args")
    engine.manifest = engine.manifest.with_defaults(chosen).seeded(seed)
    if isinstance(what, BenchmarkOrders):
        job.write(BenchmarkDecoder(engine, what, job.folder).run(job.number, job.total))
    else:
        job.write(SetDecoder(engine, what, job.folder, job.device).run(job.number, job.total))


def _results(config: Configuration) -> list[Result]:
    return [decoded(config, name) for name in config.evaluated]


STAGES = [Stage(NUMBER, "decode the test sets", _results, lambda c: c.lacks_vocoder)]
