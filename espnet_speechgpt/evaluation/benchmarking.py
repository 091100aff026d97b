"""Running a model over the sets of `benchmarks.py`."""

import logging
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.corpus.audio import load_audio
from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.engine import likelihood
from espnet_speechgpt.engine.answering import Question, answer
from espnet_speechgpt.engine.engine import BATCH_SIZE, Engine
from espnet_speechgpt.engine.reply import final_replies
from espnet_speechgpt.engine.synthesis import Voice
from espnet_speechgpt.evaluation.benchmarks import Item, read_items
from espnet_speechgpt.evaluation.settings import BenchmarkOrders
from espnet_speechgpt.prompt.conversation import Task

_NEEDS = {"answer_in_text": Task.SPEECH_TO_TEXT, "answer_in_speech": Task.SPEECH_TO_SPEECH}
log = logging.getLogger(__name__)

type Numbered = dict[int, Item]
type Line = tuple[str, int, dict]  # a record, after its measure and its place there


class BenchmarkDecoder:
    def __init__(self, engine: Engine, orders: BenchmarkOrders, folder: Path) -> None:
        self._engine, self._orders, self._folder = engine, orders, folder

    def run(self, job: int, jobs: int) -> Iterator[Line]:
        orders = self._orders
        items = read_items(orders.kind, orders.file)
        items = [items[index] for index in spread(len(items), orders.count)]
        log.info("%s%s: %d items", PROGRESS, orders.kind, len(items))
        batches = list(map(dict, batched(enumerate(items), BATCH_SIZE)))[job - 1 :: jobs]
        measure = {"questions": self._answers, "pairs": self._pairs, "text": self._text}
        yield from measure[orders.kind](batches)

    def _answers(self, batches: list[Numbered]) -> Iterator[Line]:
        engine, manifest = self._engine, self._engine.manifest
        measures = [measure for measure, task in _NEEDS.items() if task in manifest.tasks]
        if not measures:
            engine.require(Task.SPEECH_TO_TEXT)
        for batch in batches:
            asked = [Question(clip=load_audio(item.recordings["audio"])) for item in batch.values()]
            for measure in measures:
                spoken = measure == "answer_in_speech"
                voice = Voice(engine.folder.voice_index(None), None) if spoken else None
                replies = final_replies(answer(engine, asked, voice, manifest.sampling))
                for (number, item), reply in zip(batch.items(), replies, strict=True):
                    record = {"id": item.id, "question": item.texts["question"], "text": reply.text}
                    record |= {"contains": item.texts["answer"], "transcript": reply.transcript}
                    if spoken:
                        reply.save(self._folder / (name := f"{measure}/{number}.wav"))
                        record["audio"] = name
                    yield measure, number, record | {"finish_reason": reply.finish_reason}

    def _pairs(self, batches: list[Numbered]) -> Iterator[Line]:
        """Each pair's NLL margin, both in total and for each unit, as benchmarks differ in that."""
        engine = self._engine
        engine.require(Task.CONTINUATION)
        for number, item in (entry for batch in batches for entry in batch.items()):
            right, wrong = (
                likelihood.of_units(engine.runner, engine.units(load_audio(item.recordings[role])))
                for role in ("right", "wrong")
            )
            per_unit = wrong.nats / wrong.tokens - right.nats / right.tokens
            yield "pairs_by_total", number, {"id": item.id, "margin": wrong.nats - right.nats}
            yield "pairs_by_mean", number, {"id": item.id, "margin": per_unit}

    def _text(self, batches: list[Numbered]) -> Iterator[Line]:
        for measure, folder in (("text_before", self._orders.before), ("text_after", None)):
            if batches and (folder or measure == "text_after"):
                runner = self._engine.runner_of(folder) if folder else self._engine.runner
                for number, item in (entry for batch in batches for entry in batch.items()):
                    nll = likelihood.of_text(runner, item.texts["text"])
                    yield measure, number, {"id": item.id, **nll._asdict()}
