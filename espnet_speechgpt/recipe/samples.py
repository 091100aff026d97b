"""Stages 7 and 8: SpeechInstruct, the expanded backbone, and token stores."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.corpus.text import normalize
from espnet_speechgpt.instruct.builder import Builder, PairSource, unlabelled_speech
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.lm.store import write_store
from espnet_speechgpt.lm.tokenize import RowBuilder
from espnet_speechgpt.prompt.conversation import (
    Conversation,
    Task,
    read_conversations,
    write_conversations,
)
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.recipe.plan import Plan
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.codebook import Codebook
from espnet_speechgpt.units.dump import UnitDump

CONVERSATIONS = "conversations.jsonl"
LONGEST = "longest.json"
log = logging.getLogger(__name__)


def _stages_and_sets(plan: Plan) -> Iterator[tuple[str, str]]:
    return ((stage, name) for stage in plan.lm_stages for name in plan.units)


def build_instruct(plan: Plan) -> Iterator[Work]:
    def fill(stage: str, name: str, folder: Path) -> None:
        write_conversations(folder / CONVERSATIONS, _conversations(plan, stage, name))

    for stage, name in _stages_and_sets(plan):
        yield Work(plan.instruct(stage, name), partial(fill, stage, name))


def _pairs(plan: Plan, name: str) -> PairSource:
    units, text, audio = (part[name].require() for part in (plan.units, plan.text, plan.audio))
    return PairSource(UnitDump(units), text / "text", audio / "utt2spk")


def _conversations(plan: Plan, stage: str, name: str) -> Iterator[Conversation]:
    pairs = _pairs(plan, name)
    if stage == "lm1":
        yield from unlabelled_speech(pairs.units)
        return
    settings, training = plan.instruct_settings, name == plan.train
    builder = Builder(settings)
    pair_count = _count_pairs(plan, name, pairs) if training else 0
    passes = (settings.lm2 if stage == "lm2" else settings.lm3).dialogue_passes.by_task()
    if not training:
        passes = {task: float(count > 0) for task, count in passes.items()}

    made: Counter[Task] = Counter()
    if dialogues := plan.dialogues("train" if training else "valid"):
        recordings = pairs if training else chain(pairs, _pairs(plan, plan.train))
        for conversation in builder.chains(dialogues, passes, recordings):
            made[conversation[0].task] += 1
            yield conversation
    if not training:
        yield from builder.cross_modal(pairs, 1)
    elif stage == "lm2":
        yield from builder.cross_modal(pairs, settings.lm2.pair_passes)
        for path in settings.lm2.text_data:
            yield from builder.chains(path, {Task.TEXT_TO_TEXT: 1})
    else:
        if lacking := [
            str(task) for task, count in passes.items() if count >= 1 and not made[task]
        ]:
            raise ValueError(
                f"LM stage 3 has no {' or '.join(lacking)} sample. It needs "
                f"{plan.options.datadir}/dialogues/train.jsonl, and recordings of its messages "
                f"in {plan.options.datadir / name}; --lm3_config '' goes without it"
            )
        yield from builder.cross_modal(pairs, settings.lm3.replay * made.total() / pair_count)


def _count_pairs(plan: Plan, name: str, pairs: PairSource) -> int:
    corpus, source = FormattedSet(plan.audio[name].path), plan.options.datadir / name
    if unknown := set(plan.instruct_settings.reply_speakers) - set(corpus.speaker_seconds):
        raise ValueError(f"reply_speakers: {source} has no speaker {min(unknown)!r}")
    count = sum(1 for _ in pairs)
    if count == 0:
        raise ValueError(f"{source}/text has no transcript for any usable utterance")
    if count < corpus.size:
        log.warning(
            "%s: %d of %d utterances have no text", source, corpus.size - count, corpus.size
        )
    return count


def tokenize(plan: Plan) -> Iterator[Work]:
    yield Work(plan.backbone, partial(_expand, plan))
    for stage, name in _stages_and_sets(plan):
        yield Work(plan.tokens(stage, name), partial(_tokenize, plan, stage, name))


def _expand(plan: Plan, folder: Path) -> None:
    codebook = Codebook.read(plan.codebook.require())
    from espnet_speechgpt.lm.backbone import expand_backbone

    settings = plan.token_settings
    texts = _training_texts(plan) if settings.prune_vocabulary else None
    expand_backbone(
        settings.backbone,
        plan.template,
        codebook,
        folder / "model",
        settings.layers,
        texts,
        settings.seed,
    )


def _training_texts(plan: Plan) -> Iterator[str]:
    files = filter(None, [plan.dialogues("train"), *plan.instruct_settings.lm2.text_data])
    messages = (
        text for f in files for dialogue in read_dialogues(f) for e in dialogue for text in e
    )
    transcripts = (text for _, text in stream_table(plan.text[plan.train].require() / "text"))
    for text in chain(plan.wordings.asr, plan.wordings.tts, messages, transcripts):
        yield from (text, normalize(text))


def _tokenize(plan: Plan, stage: str, name: str, folder: Path) -> None:
    template = Template.load(plan.backbone.require() / "model")
    settings = getattr(plan.token_settings, stage)
    builder = RowBuilder(template, settings, plan.token_settings.seed)
    conversations = read_conversations(plan.instruct(stage, name).require() / CONVERSATIONS)
    store = write_store(folder, builder.blocks(conversations), settings.length, template)
    template.save(folder)  # so that the store can be read on its own
    log.info("%d rows of %d tokens; turns: %s", *store.rows.shape, _listed(builder.kept))
    if builder.dropped:
        log.warning("dropped, as longer than a row: %s", _listed(builder.dropped))
    if builder.split:
        log.warning("split at a turn, as longer than a row: %d dialogues", builder.split)
    if name == plan.train and (lost := set(builder.dropped) - set(builder.kept)):
        raise ValueError(
            f"no {min(lost)} sample fits {settings.length} tokens: raise {stage}.length"
        )
    longest = {"units": builder.longest_speech, "characters": builder.longest_text}
    (folder / LONGEST).write_text(json.dumps(longest))


def _listed(counts: Counter[Task]) -> str:
    return ", ".join(f"{count} {task}" for task, count in sorted(counts.items()))
