"""Stages 12 to 14: the model folder, and what it scores."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_speechgpt.artefacts.whole import point
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import read_table
from espnet_speechgpt.evaluation.merging import merge_decoded
from espnet_speechgpt.evaluation.report import write_report
from espnet_speechgpt.evaluation.settings import DecodingOrders, ScoringOrders
from espnet_speechgpt.lm.store import TokenStore
from espnet_speechgpt.lm.tokenize import Longest
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.recipe.jobs import run_jobs
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.tokens import LONGEST
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.settings import write_yaml
from espnet_speechgpt.units.dump import UnitDump
from espnet_speechgpt.zoo.archive import write_zip
from espnet_speechgpt.zoo.folder import assemble
from espnet_speechgpt.zoo.manifest import Manifest

log = logging.getLogger(__name__)


def pack(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        parts = plan.codebook, plan.lm(plan.lm_stages[-1]), plan.vocoder
        codebook, lm, vocoder = (part.require() for part in parts)
        assemble(folder / "model", _manifest(plan), codebook, lm, vocoder)
        write_zip(folder / "model", folder / "model.zip")

    yield Work(plan.pack, fill)


def _manifest(plan: Plan) -> Manifest:
    stores = {stage: plan.tokens(stage, TRAIN).require() for stage in plan.lm_stages}
    longest = {s: Longest(**json.loads((stores[s] / LONGEST).read_text())) for s in stores}
    seconds: Counter[str] = Counter()
    for name in plan.sources.vocoder:
        seconds.update(FormattedSet(plan.audio[name].require()).speaker_seconds)
    speakers = [s for s in plan.instruct_settings.reply_speakers if s in seconds] or list(seconds)
    per_second = UnitDump(plan.units[next(iter(plan.sources.vocoder))].require()).per_second
    assert per_second  # the vocoder's units came from audio
    last_lm = plan.training_configs[plan.lm_stages[-1]]
    return Manifest(
        tasks=sorted(
            {Task(task) for store in stores.values() for task in TokenStore(store).tokens}
        ),
        voice=plan.inference_settings.voice or max(speakers, key=seconds.__getitem__),
        sampling=plan.inference_settings.sampling,
        instructions={Task.ASR: plan.wordings.asr[0], Task.TTS: plan.wordings.tts[0]},
        trained_with_ctc=bool(last_lm.get("model_conf", {}).get("ctc_weight")),
        normalize_text=plan.instruct_settings.normalize_text,
        normalizer=plan.language.normalizer,
        piece_seconds=longest["lm2"].units / per_second,
        piece_characters=longest["lm2"].characters,
        piece_units=longest["lm2"].units,
        answer_units=max(each.answer_units for each in longest.values()),
        reply_tokens=max(each.reply for each in longest.values()),
        history_tokens=max(each.history for each in longest.values()),
        examples=plan.inference_settings.examples,
        language=plan.language.code,
    )


def point_at_model(plan: Plan) -> None:
    expdir, packed = plan.options.expdir, plan.pack.require()
    if (expdir / "model").resolve() != (packed / "model").resolve():
        for name in ("RESULTS.md", "results.json"):  # another model's; its scores are kept
            (expdir / name).unlink(missing_ok=True)
    for name in ("model", "model.zip"):
        point(expdir / name, packed / name)
    log.info("the model is %s", expdir / "model")


def decode(plan: Plan) -> Iterator[Work]:
    def fill(name: str, folder: Path) -> None:
        orders = DecodingOrders(
            model=plan.pack.require() / "model",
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
    scores = {name: plan.score(name).path for name in plan.options.test_sets}
    judge = plan.evaluation_settings.judge.model
    text = write_report(
        plan.options.expdir, plan.pack.path.name, judge, plan.language.metrics, scores
    )
    log.info("\n%s", text, extra={"indent": ""})
