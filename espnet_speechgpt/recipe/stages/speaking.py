"""The first part of stage 7: the dialogue set gets its speech."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from espnet_speechgpt.cluster.progress import tracked
from espnet_speechgpt.cluster.shards import read_shards, shard_range
from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.instruct.dialogues import Dialogue, as_record, read_dialogues
from espnet_speechgpt.instruct.settings import SpeakingSettings
from espnet_speechgpt.instruct.spoken import (
    FILE,
    UNRECORDED,
    Speak,
    by_speaking,
    from_recordings,
    read_spoken,
    short_enough,
    without_speech,
)
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.jobs import Job, run_jobs
from espnet_speechgpt.recipe.stage import Result
from espnet_speechgpt.recipe.stages.codebook import codebook, codebook_hash
from espnet_speechgpt.recipe.stages.text2unit import text2unit
from espnet_speechgpt.recipe.stages.units import copies, pairs_hash, pairs_of

NUMBER, VERSION = 7, 3
UNSPOKEN = "unspoken.tsv"  # each message that got no speech, after the cause
DIALOGUES = "dialogues.jsonl"  # that the jobs share out
log = logging.getLogger(__name__)


@cache
def spoken(config: Configuration, part: str) -> Result | None:
    """The dialogue set with its speech, if any LM stage needs it."""
    path, settings = config.sources.dialogues(part), config.instruct_settings
    if not path or not any(map(config.spoken_tasks, config.lm_stages)):
        return None
    speaking, normalizer = settings.speaking, config.language.normalizer
    recorded = (config.sources.valid if part != TRAIN else {}) | config.sources.train
    recorded = dict.fromkeys(recorded, 1.0)  # weights have no say here

    def fill(folder: Path) -> None:
        counts, unspoken = Counter[str](), list[tuple[str, str]]()
        written = read_dialogues(path, settings.skip_bad_records)
        dialogues = short_enough(written, speaking.word_limit, counts)
        if config.means == "recordings":
            pairs = (p for n in recorded for c in copies(config, n) for p in pairs_of(config, n, c))
            choice = counts, settings.interleaved, speaking.answer_takes
            records: Iterable[object] = from_recordings(
                list(dialogues), pairs, settings.reply_speakers, normalizer.spoken, *choice
            )
        else:
            records = _from_jobs(config, dialogues, folder, counts, unspoken)
        write_records(folder / FILE, records)
        if config.means == "recordings":
            unspoken += ((UNRECORDED, message) for message in without_speech(read_spoken(folder)))
        lines = dict.fromkeys(f"{cause}\t{' '.join(text.split())}\n" for cause, text in unspoken)
        (folder / UNSPOKEN).write_text("".join(lines), "utf-8")
        (folder / "counts.json").write_text(json.dumps(+counts, indent=2))
        listed = ", ".join(f"{count} {outcome}" for outcome, count in (+counts).most_common())
        log.info("messages of %s, by %s: %s", path, config.means, listed or "none")
        if lines:
            log.info("those without speech are in %s", result.path / UNSPOKEN)

    inputs: dict[str, Any] = {"dialogues": config.sources.hash(path), "means": config.means}
    inputs |= {"word_limit": speaking.word_limit, "inputs": config.speaks_inputs}
    inputs["reply_format"] = settings.reply_format
    if config.means == "text2unit":
        inputs |= {"generator": text2unit(config).key, "beam": speaking.beam}
    elif config.means == "tts":
        inputs |= speaking.model_dump(include={"piper_voices", "commands"})
        inputs |= {"codebook": codebook_hash(config), "precision": config.unit_settings.precision}
    else:
        inputs |= settings.model_dump(include={"reply_speakers", "varied_copies"})
        inputs |= {"pairs": pairs_hash(config, recorded), "answer_takes": speaking.answer_takes}
        inputs["normalizer"] = normalizer.model_dump()
    result = Result(config.options.dumpdir / "spoken", part, NUMBER, inputs, VERSION, fill=fill)
    return result


def _from_jobs(
    config: Configuration,
    dialogues: Iterable[Dialogue],
    folder: Path,
    counts: Counter[str],
    unspoken: list,
) -> Iterator[object]:
    size = write_records(folder / DIALOGUES, map(as_record, dialogues))
    settings = config.instruct_settings
    if not (jobs := min(config.options.nj, size)):
        return
    model = codebook(config).require() if config.means == "tts" else text2unit(config).model
    orders: dict[str, Any] = {"model": model, "precision": config.unit_settings.precision}
    orders["settings"] = settings.speaking.model_copy(update={"means": config.means})
    orders["form"] = settings.interleaved, config.speaks_inputs
    with run_jobs(folder, speak_dialogues, jobs, config.options.ngpu, **orders):
        for record in map(json.loads, read_shards(folder, jobs)):
            if isinstance(record, dict):  # each shard ends with its counts
                counts.update(record["counts"])
                unspoken += record["faults"]
            else:
                yield record


def speak_dialogues(
    job: Job, model: Path, settings: SpeakingSettings, precision: str, form: tuple[bool, bool]
) -> None:
    """Speak a job's share of the dialogues. `form` is `by_speaking`'s last two arguments."""
    speak, counts = _load_speaker(model, settings, job.device, precision), Counter[str]()
    read = partial(read_dialogues, job.folder / DIALOGUES)
    start, stop = shard_range(sum(1 for _ in read()), job.number, job.total)
    own = tracked(islice(read(), start, stop), "dialogue", stop - start, job.number, job.total)
    faults: list[tuple[str, str]] = []
    spoken = by_speaking(own, speak, counts, *form, lambda *fault: faults.append(fault))
    job.write(chain(spoken, [{"counts": counts, "faults": faults}]))


def _load_speaker(model: Path, settings: SpeakingSettings, device: str, precision: str) -> Speak:
    if settings.means == "text2unit":
        from espnet_speechgpt.text2unit.generator import Generator

        generator = Generator(model, device, settings.beam)
        return lambda texts, are_answers: generator(texts)
    from espnet_speechgpt.instruct.outside_tts import OutsideTts
    from espnet_speechgpt.tokenizer.interface import load_tokenizer

    tokenize = load_tokenizer(model, device, precision)
    return OutsideTts(settings, lambda samples: tokenize(samples).units)
