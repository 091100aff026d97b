"""The kinds of sample that an LM stage's entry mixes into its data."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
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
from espnet_speechgpt.prompt.conversation import Conversation, Task
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.lm_stages import CROSS_MODAL, MODALITY_ADAPTATION, LmStage
from espnet_speechgpt.recipe.stages.speaking import spoken
from espnet_speechgpt.recipe.stages.units import copies, pairs_of, units
from espnet_speechgpt.tokenizer.dump import UnitDump

# A file of ready-made samples has no validation part, so a few of its records are kept for that.
VALID_EVERY, VALID_AMONG = 100, 20_000
log = logging.getLogger(__name__)


def ready_made(config: Configuration, stage: LmStage, part: str = TRAIN) -> Iterator[Conversation]:
    """The records of a stage's `speech_data`."""
    read = read_unit_lines if stage.unlabelled else read_released
    skip_bad = config.instruct_settings.skip_bad_records
    for path in config.mix_of(stage).speech_data:
        records = read(path, config.unit_settings.num_units, skip_bad)
        for number, record in enumerate(islice(records, None if part == TRAIN else VALID_AMONG), 1):
            if (number % VALID_EVERY > 0 or number > VALID_AMONG) == (part == TRAIN):
                yield record


def replays_unlabelled(config: Configuration) -> bool:
    """Whether later LM stages have stage 1's speech, which the CTC side loss would undo."""
    if (passes := config.mix_of(CROSS_MODAL).unlabelled_passes) is not None:
        return passes > 0
    learned = MODALITY_ADAPTATION in config.lm_stages or bool(config.reuse.lm)
    return learned and any(map(config.ctc_weight, config.lm_stages))


class Mixer:
    def __init__(self, config: Configuration, stage: LmStage, part: str) -> None:
        self._config, self._stage, self._part = config, stage, part
        self._settings, self._sets = config.instruct_settings, config.sets_of(stage, part)
        self._builder = Builder(self._settings, config.wordings, config.language.normalizer)

    def conversations(self) -> Iterator[Conversation]:
        """The stage's data, or for validation one pass over each kind of sample."""
        if self._part == TRAIN or self._stage.unlabelled:
            return self._stage.data(self, self._config.mix_of(self._stage))
        unlabelled = self.unlabelled(replays_unlabelled(self._config))
        return chain(self.dialogues(), self._cross_modal(1), unlabelled)

    def unlabelled(self, passes: float) -> Iterator[Conversation]:
        """LM stage 1's speech, to be continued."""
        config, builder = self._config, self._builder
        if passes:
            for name, weight in config.sets_of(MODALITY_ADAPTATION, self._part).items():
                dump = UnitDump(units(config, name).require())
                yield from builder.unlabelled(dump, passes * weight)
            records = partial(ready_made, config, MODALITY_ADAPTATION, self._part)
            yield from repeated(records, passes, builder.rng)

    def unlabelled_passes(self) -> float:
        """Passes over LM stage 1's speech. Unless set: one, or as many samples as have labels."""
        config, passes = self._config, self._config.mix_of(CROSS_MODAL).unlabelled_passes
        if passes is not None or not replays_unlabelled(config):
            return passes or 0
        tables = [(units(config, n).require() / "units", w) for n, w in config.sources.lm1.items()]
        tables += [(path, 1) for path in config.mix_of(MODALITY_ADAPTATION).speech_data]
        return min(1, self._labelled / max(1, sum(w * _count(read_lines(t)) for t, w in tables)))

    def dialogues(self) -> Iterator[Conversation]:
        """The dialogue set in each of the stage's formats, then its ready-made samples."""
        config, stage = self._config, self._stage
        if path := config.sources.dialogues(self._part):
            for task, passes in config.dialogue_passes(stage).items():
                source = partial(self._typed, path)
                if task in config.spoken_tasks(stage) and (result := spoken(config, self._part)):
                    source = partial(read_spoken, result.require())
                count = passes if self._part == TRAIN else float(passes > 0)
                yield from self._builder.chains(source, task, count)
        yield from ready_made(config, stage, self._part)

    def dialogues_with_replay(self, replay: float) -> Iterator[Conversation]:
        """`dialogues` in every format asked for, and `replay` times as much of LM stage 2."""
        config, counts = self._config, Counter[Task]()
        name, title = self._stage.name, self._stage.title.partition(",")[0]
        for conversation in self.dialogues():
            counts[conversation[0].task] += 1
            yield conversation
        passes = config.dialogue_passes(self._stage)
        lacking = [str(task) for task, count in passes.items() if count >= 1 and not counts[task]]
        if lacking and not config.mix_of(self._stage).speech_data:
            raise ValueError(
                f"{title} has no {' or '.join(lacking)} sample. It needs "
                f"{config.sources.datadir}/dialogues/train.jsonl, and speech for its messages "
                f"(now by {config.means}); --{name}_config '' goes without it"
            )
        if replay:
            share = replay * counts.total() / max(1, self._labelled)
            yield from self._cross_modal(share)
            yield from repeated(partial(ready_made, config, CROSS_MODAL), share, self._builder.rng)
            yield from self.unlabelled(share * min(1, self.unlabelled_passes()))

    def pairs(self, passes: float) -> Iterator[Conversation]:
        """The transcribed utterances as ASR and TTS tasks, of which there must be some."""
        if not self._labelled:
            names = ", ".join(str(self._config.sources.datadir / name) for name in self._sets)
            raise ValueError(f"no usable utterance has a transcript in: {names}")
        return self._cross_modal(passes)

    def spliced(self, passes: float) -> Iterator[Conversation]:
        """ASR and TTS tasks on new utterances, made by swapping words between the real ones."""
        builder, rng, settings = self._builder, self._builder.rng, self._config.unit_settings
        if passes:
            pairs = (p for each, w in self._pair_sources() for p in repeated(each.__iter__, w, rng))
            new = spliced(pairs, passes, builder.may_reply, rng, settings.deduplicate)
            yield from builder.cross_modal(new, 1)

    def text_only(self, files: list[Path]) -> Iterator[Conversation]:
        for path in files:
            yield from self._builder.chains(partial(self._typed, path), Task.TEXT_TO_TEXT, 1)

    def _typed(self, path: Path) -> Iterator[SpokenDialogue]:
        return unspoken(read_dialogues(path, self._settings.skip_bad_records))

    def _cross_modal(self, passes: float) -> Iterator[Conversation]:
        for pairs, weight in self._pair_sources():
            yield from self._builder.cross_modal(pairs, passes * weight)

    def _pair_sources(self) -> Iterator[tuple[PairSource, float]]:
        for name, weight in self._sets.items():
            for copy in copies(self._config, name) if self._part == TRAIN else [0]:
                yield pairs_of(self._config, name, copy), weight

    @cached_property
    def _labelled(self) -> float:
        """How many samples a pass of LM stage 2 has: weighted pairs and copies, and records."""
        config, total, unheard = self._config, 0.0, set(self._settings.reply_speakers)
        for name, weight in self._sets.items():
            speakers = Counter(pair.speaker for pair in pairs_of(config, name))
            if self._stage is CROSS_MODAL:
                log.info("%s: %d unit-text pairs, with weight %g", name, speakers.total(), weight)
            unheard -= set(speakers)
            total += speakers.total() * weight * len(copies(config, name))
        if unheard and total:
            raise ValueError(f"reply_speakers: no transcribed speaker is {min(unheard)!r}")
        return total + sum(_count(read_records(f)) for f in config.mix_of(CROSS_MODAL).speech_data)


def _count(items: Iterable[object]) -> int:
    return sum(1 for _ in items)
