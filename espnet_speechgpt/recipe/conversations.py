"""The second part of stage 7: each LM stage's conversations, which together are SpeechInstruct."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import read_lines
from espnet_speechgpt.instruct.builder import Builder, repeated
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.instruct.pairs import PairSource
from espnet_speechgpt.instruct.released import read_released, read_unit_lines
from espnet_speechgpt.instruct.splicing import spliced
from espnet_speechgpt.instruct.spoken import SpokenDialogue, read_spoken, unspoken
from espnet_speechgpt.prompt.conversation import Conversation, Task, write_conversations
from espnet_speechgpt.recipe.plan import PARTS, Plan
from espnet_speechgpt.recipe.speaking import speak_dialogues
from espnet_speechgpt.recipe.speech import pairs_of, varied_pairs_of
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.dump import UnitDump

CONVERSATIONS = "conversations.jsonl"
# A file of ready-made samples has no validation part, so a few of its records are kept for that.
VALID_EVERY, VALID_AMONG = 100, 20_000
log = logging.getLogger(__name__)


def build_instruct(plan: Plan) -> Iterator[Work]:
    def fill(stage: str, part: str, folder: Path) -> None:
        write_conversations(folder / CONVERSATIONS, _Mixer(plan, stage, part).conversations())

    yield from speak_dialogues(plan)
    for stage in plan.lm_stages:
        for part in PARTS:
            yield Work(plan.instruct(stage, part), partial(fill, stage, part))


def ready_made(plan: Plan, stage: str, part: str = TRAIN) -> Iterator[Conversation]:
    """The records of a stage's `speech_data`."""
    settings = plan.instruct_settings
    read = read_unit_lines if stage == "lm1" else read_released
    for path in getattr(settings, stage).speech_data:
        records = read(path, plan.unit_settings.num_units, settings.skip_bad_records)
        for number, record in enumerate(islice(records, None if part == TRAIN else VALID_AMONG), 1):
            if (number % VALID_EVERY > 0 or number > VALID_AMONG) == (part == TRAIN):
                yield record


class _Mixer:
    def __init__(self, plan: Plan, stage: str, part: str) -> None:
        self._plan, self._stage, self._part = plan, stage, part
        self._settings, self._mix = plan.instruct_settings, plan.mix(stage, part)
        self._builder = Builder(self._settings, plan.wordings, plan.language.normalizer)

    def conversations(self) -> Iterator[Conversation]:
        plan, settings = self._plan, self._settings
        if self._stage == "lm1":
            yield from self._unlabelled(1)
        elif self._part != TRAIN:
            yield from self._own_samples()
            yield from self._cross_modal(1)
            yield from self._unlabelled(plan.replays_unlabelled)
        elif self._stage == "lm2":
            if not self._pairs and not settings.lm2.speech_data:
                names = ", ".join(str(plan.sources.datadir / name) for name in self._mix)
                raise ValueError(f"no usable utterance has a transcript in: {names}")
            yield from self._own_samples()
            yield from self._cross_modal(settings.lm2.pair_passes)
            yield from self._spliced(settings.lm2.spliced_passes)
            yield from self._unlabelled(self._unlabelled_passes())
            for path in settings.lm2.text_data:
                yield from self._builder.chains(partial(self._typed, path), Task.TEXT_TO_TEXT, 1)
        else:
            yield from self._chain_of_modality()

    def _chain_of_modality(self) -> Iterator[Conversation]:
        plan, settings = self._plan, self._settings
        made: Counter[Task] = Counter()
        for conversation in self._own_samples():
            made[conversation[0].task] += 1
            yield conversation
        passes = settings.lm3.dialogue_passes.by_task()
        lacking = [str(task) for task, count in passes.items() if count >= 1 and not made[task]]
        if lacking and not settings.lm3.speech_data:
            raise ValueError(
                f"LM stage 3 has no {' or '.join(lacking)} sample. It needs "
                f"{plan.sources.datadir}/dialogues/train.jsonl, and speech for its messages "
                f"(now by {plan.means}); --lm3_config '' goes without it"
            )
        if settings.lm3.replay:
            share = settings.lm3.replay * made.total() / max(1, self._labelled)
            yield from self._cross_modal(share)
            yield from repeated(partial(ready_made, plan, "lm2"), share, self._builder.rng)
            yield from self._unlabelled(share * min(1, self._unlabelled_passes()))

    def _unlabelled_passes(self) -> float:
        """Unless set: one, or less where that would outnumber the labelled utterances."""
        plan, passes = self._plan, self._settings.lm2.unlabelled_passes
        if passes is not None or not plan.replays_unlabelled:
            return passes or 0
        mix, files = plan.mix("lm1", TRAIN).items(), self._settings.lm1.speech_data
        size = sum(w * _count(read_lines(plan.units[n].require() / "units")) for n, w in mix)
        return min(1, self._labelled / max(1, size + sum(_count(read_lines(f)) for f in files)))

    def _unlabelled(self, passes: float) -> Iterator[Conversation]:
        """What LM stage 1 learns from."""
        plan, builder = self._plan, self._builder
        if passes:
            for name, weight in plan.mix("lm1", self._part).items():
                yield from builder.unlabelled(UnitDump(plan.units[name].require()), passes * weight)
            yield from repeated(partial(ready_made, plan, "lm1", self._part), passes, builder.rng)

    def _own_samples(self) -> Iterator[Conversation]:
        """The dialogue set in each of the stage's formats, then its ready-made samples."""
        plan, stage = self._plan, self._stage
        if path := plan.sources.dialogues(self._part):
            for task, passes in getattr(self._settings, stage).dialogue_passes.by_task().items():
                spoken = task in plan.spoken_tasks(stage)
                source = self._spoken if spoken else partial(self._typed, path)
                count = passes if self._part == TRAIN else float(passes > 0)
                yield from self._builder.chains(source, task, count)
        yield from ready_made(plan, stage, self._part)

    def _typed(self, path: Path) -> Iterator[SpokenDialogue]:
        return unspoken(read_dialogues(path, self._settings.skip_bad_records))

    def _spoken(self) -> Iterator[SpokenDialogue]:
        spoken = self._plan.spoken(self._part)
        assert spoken
        return read_spoken(spoken.require())

    def _cross_modal(self, passes: float) -> Iterator[Conversation]:
        for pairs, weight in self._pair_sources():
            yield from self._builder.cross_modal(pairs, passes * weight)

    def _spliced(self, passes: float) -> Iterator[Conversation]:
        builder, rng = self._builder, self._builder.rng
        if passes:
            sources = self._pair_sources()
            pairs = (
                pair for each, weight in sources for pair in repeated(each.__iter__, weight, rng)
            )
            yield from builder.cross_modal(spliced(pairs, passes, builder.may_reply, rng), 1)

    def _pair_sources(self) -> Iterator[tuple[PairSource, float]]:
        for name, weight in self._mix.items():
            varied = varied_pairs_of(self._plan, name) if self._part == TRAIN else []
            yield from ((pairs, weight) for pairs in (pairs_of(self._plan, name), *varied))

    @cached_property
    def _labelled(self) -> float:
        """How many pairs and ready-made records LM stage 2 has."""
        return self._pairs + sum(_count(read_records(f)) for f in self._settings.lm2.speech_data)

    @cached_property
    def _pairs(self) -> float:
        """How many there are, with each set's weight, and its varied copies."""
        total, unheard = 0.0, set(self._settings.reply_speakers)
        for name, weight in self._mix.items():
            count = 0
            for pair in pairs_of(self._plan, name):
                unheard.discard(pair.speaker)
                count += 1
            if self._stage == "lm2":
                log.info("%s: %d unit-text pairs, with weight %g", name, count, weight)
            total += count * weight * (1 + len(self._plan.varied_units(name)))
        if unheard and total:
            raise ValueError(f"reply_speakers: no transcribed speaker is {min(unheard)!r}")
        return total


def _count(items: Iterable[object]) -> int:
    return sum(1 for _ in items)
