"""Running a model over the sets of `benchmarks.py`."""

import logging
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.corpus.audio import load_audio
from espnet_speechgpt.corpus.mixing import spread
from espnet_speechgpt.engine import likelihood
from espnet_speechgpt.engine.answering import answer
from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.question import Question
from espnet_speechgpt.engine.reply import Reply, final_replies
from espnet_speechgpt.engine.scheduler import BATCH_SIZE
from espnet_speechgpt.engine.synthesis import Voice, synthesize
from espnet_speechgpt.evaluation.benchmarks import Item, read_items
from espnet_speechgpt.evaluation.settings import BenchmarkOrders
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.zoo.contents import ADAPTER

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
        if not measures and any(item.recordings for batch in batches for item in batch.values()):
            engine.require(Task.SPEECH_TO_TEXT)
        for batch in batches:
            if not all(item.recordings for item in batch.values()):
                yield from self._in_its_own_voice(batch)
                continue
            asked = [Question(clip=load_audio(item.recordings["audio"])) for item in batch.values()]
            # A frozen LLM writes the same, whether or not its answer is spoken.
            for measure in measures[-1:] if manifest.frozen else measures:
                spoken = measure == "answer_in_speech"
                voice = Voice(engine.folder.voice_index(None), None) if spoken else None
                for number, record, reply in self._asked(engine, batch, asked, voice):
                    if manifest.frozen:
                        heard = {"reference": record["question"], "text": reply.transcript}
                        yield "transcribe", number, {"id": record["id"], **heard}
                        yield "answer_in_text", number, record
                        record = record | {"reference": reply.text}
                    if spoken:
                        record = record | {"audio": f"{measure}/{number}.wav"}
                        reply.save(self._folder / record["audio"])
                    yield measure, number, record
        engines = dict(self._with_and_before_lora("answer_typed", "answer_typed_before"))
        engines |= {"answer_typed": engine} if Task.TEXT_TO_TEXT in manifest.tasks else {}
        for measure, each in engines.items():
            for batch in batches:
                typed = [Question(item.texts["question"]) for item in batch.values()]
                if all("answer" in item.texts or item.answers for item in batch.values()):
                    yield from (
                        (measure, n, record) for n, record, _ in self._asked(each, batch, typed)
                    )

    def _in_its_own_voice(self, batch: Numbered) -> Iterator[Line]:
        """Questions that nobody recorded. Its own speech is easier for it than a person's."""
        engine, texts = self._engine, [item.texts["question"] for item in batch.values()]
        if {Task.TTS, Task.SPEECH_TO_TEXT} <= set(engine.manifest.tasks):
            voice, sampling = engine.folder.voice_index(None), engine.manifest.sampling
            spoken = synthesize(engine, texts, [None] * len(texts), voice, sampling)
            asked = self._asked(engine, batch, [Question(clip=reply.audio) for reply in spoken])
            yield from (("answer_own_speech", number, record) for number, record, _ in asked)

    def _asked(
        self, engine: Engine, batch: Numbered, questions: list[Question], voice: Voice | None = None
    ) -> Iterator[tuple[int, dict, Reply]]:
        replies = final_replies(answer(engine, questions, voice, engine.manifest.sampling))
        for (number, item), reply in zip(batch.items(), replies, strict=True):
            record: dict = {"id": item.id, "question": item.texts["question"], "text": reply.text}
            record |= {"contains": item.texts["answer"]} if "answer" in item.texts else {}
            record |= {"answers": item.answers} if item.answers else {}
            yield (
                number,
                record | {"transcript": reply.transcript, "finish_reason": reply.finish_reason},
                reply,
            )
        log.info("%sanswered up to question %d", PROGRESS, number + 1)

    def _with_and_before_lora(self, after: str, before: str) -> Iterator[tuple[str, Engine]]:
        """For a model with a frozen LLM: each measure with its engine."""
        if self._engine.folder.frozen:
            yield after, self._engine
            if self._engine.folder.has(ADAPTER):
                yield before, self._engine.without_adapter()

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
        for measure, runner in self._runners() if batches else ():
            for number, item in (entry for batch in batches for entry in batch.items()):
                nll = likelihood.of_text(runner, item.texts["text"])
                yield measure, number, {"id": item.id, **nll._asdict()}

    def _runners(self) -> Iterator[tuple[str, Any]]:
        for measure, engine in self._with_and_before_lora("text_after", "text_before"):
            yield measure, engine.frozen.runner
        if self._orders.before:
            yield "text_before", self._engine.runner_of(self._orders.before)
        if not self._engine.folder.frozen:
            yield "text_after", self._engine.runner
