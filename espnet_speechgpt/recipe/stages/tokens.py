"""Stage 8: the expanded backbone, and the token stores."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.instruct.dialogues import instruction_and_input, read_dialogues
from espnet_speechgpt.model.rows import RowBuilder
from espnet_speechgpt.model.token_store import write_store
from espnet_speechgpt.prompt.conversation import Task, read_conversations
from espnet_speechgpt.prompt.pieces import split_clauses
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.recipe.configuration import PARTS, Configuration
from espnet_speechgpt.recipe.lm_stages import CROSS_MODAL, LM_STAGES, LmStage
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.codebook import centroids_file, codebook, codebook_hash
from espnet_speechgpt.recipe.stages.formatting import text
from espnet_speechgpt.recipe.stages.instruct import CONVERSATIONS, conversations
from espnet_speechgpt.recipe.stages.mixer import ready_made
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.zoo.contents import LM

NUMBER, TITLE, BACKBONE_VERSION, VERSION = 8, "expand the vocabulary, tokenise", 2, 2
LONGEST = "longest.json"
_LABELLED = [stage for stage in LM_STAGES if not stage.unlabelled]
log = logging.getLogger(__name__)


@cache
def backbone(config: Configuration) -> Result | Given:
    if config.reuse.lm:
        return config.reuse.lm
    settings, sources = config.token_settings, config.sources

    def fill(folder: Path) -> None:
        described = Codebook.read(codebook(config).require())
        from espnet_speechgpt.model.expansion import expand_backbone

        texts = _training_texts(config) if settings.prune_vocabulary else None
        centroids = centroids_file(config) if settings.unit_embeddings == "centroids" else None
        options = settings.layers, texts, settings.seed, centroids, settings.new_feed_forward
        expand_backbone(settings.backbone, config.template, described, folder / "model", *options)

    inputs = settings.model_dump(exclude={"frozen", *(stage.name for stage in LM_STAGES)}) | {
        "backbone": sources.pretrained_hash(settings.backbone),
        "template": fingerprint(config.template.model_dump()),
        "codebook": codebook_hash(config),
    }
    if settings.prune_vocabulary:
        inputs["pruned_to"] = [
            [text(config, name).key for name in sources.train],
            sources.hash(sources.dialogues(TRAIN)),
            sources.hashes(config.mix_of(CROSS_MODAL).text_data),
            [sources.hashes(config.mix_of(stage).speech_data) for stage in _LABELLED],
            fingerprint([config.wordings.asr, config.wordings.tts]),
            config.language.normalizer.model_dump(),
            config.speaks_inputs,
        ]
    parent = config.options.expdir
    return Result(parent, "backbone", NUMBER, inputs, BACKBONE_VERSION, fill=fill, resumes=False)


def _training_texts(config: Configuration) -> Iterator[str]:
    settings, normalize = config.instruct_settings, config.language.normalizer
    files = filter(None, [config.sources.dialogues(TRAIN), *config.mix_of(CROSS_MODAL).text_data])
    dialogues = (d for path in files for d in read_dialogues(path, settings.skip_bad_records))
    messages = (line for each in dialogues for line in chain(*each, filter(None, [each.system])))
    tables = (text(config, name).require() / "text" for name in config.sources.train)
    if settings.interleaved:  # a clause's first word may be split in another way
        messages = (piece for line in messages for piece in (line, *split_clauses(line)))
    if config.speaks_inputs:
        messages = (part for line in messages for part in (line, *instruction_and_input(line)))
    transcripts = (line for table in tables for _, line in stream_table(table))
    turns = (turn for stage in _LABELLED for c in ready_made(config, stage) for turn in c)
    released = (s.content for t in turns for s in t.prompt + t.reply if isinstance(s.content, str))
    for line in chain(config.wordings.asr, config.wordings.tts, messages, transcripts, released):
        yield from {line, normalize(line), normalize.spoken(line), normalize.to_read(line, False)}


@cache
def tokens(config: Configuration, stage: LmStage, part: str) -> Result:
    source, seed = conversations(config, stage, part), config.token_settings.seed
    settings = getattr(config.token_settings, stage.name)

    def fill(folder: Path) -> None:
        template = Template.load(backbone(config).model)
        builder = RowBuilder(template, settings, seed)
        samples = read_conversations(source.require() / CONVERSATIONS)
        store = write_store(folder, builder.blocks(samples), settings.length, template)
        template.save(folder)  # so that the store can be read on its own
        log.info("%d rows of %d tokens; turns: %s", *store.rows.shape, _listed(builder.kept))
        if builder.dropped:
            log.warning("dropped, as longer than a row: %s", _listed(builder.dropped))
        if builder.shortened:
            log.info("%d turns lost their oldest history, as longer than a row", builder.shortened)
        if part == TRAIN and (lost := set(builder.dropped) - set(builder.kept)):
            raise ValueError(
                f"no {min(lost)} sample fits {settings.length} tokens: raise {stage.name}.length"
            )
        (folder / LONGEST).write_text(json.dumps(asdict(builder.longest)))

    inputs = {"conversations": source.key, "backbone": backbone(config).key, "seed": seed}
    inputs |= settings.model_dump()
    parent = config.options.dumpdir / "tokens"
    return Result(parent, source.name, NUMBER, inputs, VERSION, fill=fill, resumes=False)


def _listed(counts: Counter[Task]) -> str:
    return ", ".join(f"{count} {task}" for task, count in sorted(counts.items()))


def _results(config: Configuration) -> Iterator[Result | Given]:
    yield backbone(config)
    yield from (tokens(config, stage, part) for stage in config.lm_stages for part in PARTS)


STAGES = [Stage(NUMBER, TITLE, _results, lambda c: c.reuse.spares(LM), frozen=False)]
