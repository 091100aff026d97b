"""Stage 8: the expanded backbone, and the token stores."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.instruct.dialogues import instruction_and_input, read_dialogues
from espnet_speechgpt.lm.store import write_store
from espnet_speechgpt.lm.tokenize import RowBuilder
from espnet_speechgpt.prompt.conversation import Task, read_conversations
from espnet_speechgpt.prompt.pieces import split_clauses
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.recipe.conversations import CONVERSATIONS, ready_made
from espnet_speechgpt.recipe.plan import PARTS, Plan, model_in
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.codebook import Codebook

LONGEST = "longest.json"
log = logging.getLogger(__name__)


def tokenize(plan: Plan) -> Iterator[Work]:
    if isinstance(plan.backbone, Artefact):
        yield Work(plan.backbone, partial(_expand, plan))
    for stage in plan.lm_stages:
        for part in PARTS:
            yield Work(plan.tokens(stage, part), partial(_tokenize, plan, stage, part))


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
        plan.centroids_file() if settings.unit_embeddings == "centroids" else None,
        settings.new_feed_forward,
    )


def _training_texts(plan: Plan) -> Iterator[str]:
    settings, normalize = plan.instruct_settings, plan.language.normalizer
    files = filter(None, [plan.sources.dialogues(TRAIN), *settings.lm2.text_data])
    dialogues = (d for path in files for d in read_dialogues(path, settings.skip_bad_records))
    messages = (text for dialogue in dialogues for exchange in dialogue for text in exchange)
    tables = (plan.text[name].require() / "text" for name in plan.sources.train)
    if plan.instruct_settings.interleaved:  # a clause's first word may be split in another way
        messages = (piece for text in messages for piece in (text, *split_clauses(text)))
    if plan.speaks_inputs:
        messages = (part for text in messages for part in (text, *instruction_and_input(text)))
    transcripts = (text for table in tables for _, text in stream_table(table))
    turns = (turn for stage in ("lm2", "lm3") for c in ready_made(plan, stage) for turn in c)
    released = (s.content for t in turns for s in t.prompt + t.reply if isinstance(s.content, str))
    for text in chain(plan.wordings.asr, plan.wordings.tts, messages, transcripts, released):
        yield from {text, normalize(text), normalize.spoken(text), normalize.to_read(text, False)}


def _tokenize(plan: Plan, stage: str, part: str, folder: Path) -> None:
    template = Template.load(model_in(plan.backbone))
    settings = getattr(plan.token_settings, stage)
    builder = RowBuilder(template, settings, plan.token_settings.seed)
    conversations = read_conversations(plan.instruct(stage, part).require() / CONVERSATIONS)
    store = write_store(folder, builder.blocks(conversations), settings.length, template)
    template.save(folder)  # so that the store can be read on its own
    log.info("%d rows of %d tokens; turns: %s", *store.rows.shape, _listed(builder.kept))
    if builder.dropped:
        log.warning("dropped, as longer than a row: %s", _listed(builder.dropped))
    if builder.shortened:
        log.info("%d turns lost their oldest history, as longer than a row", builder.shortened)
    if part == TRAIN and (lost := set(builder.dropped) - set(builder.kept)):
        raise ValueError(
            f"no {min(lost)} sample fits {settings.length} tokens: raise {stage}.length"
        )
    (folder / LONGEST).write_text(json.dumps(asdict(builder.longest)))


def _listed(counts: Counter[Task]) -> str:
    return ", ".join(f"{count} {task}" for task, count in sorted(counts.items()))
