"""Stages 6 to 11 of the frozen way: speech layers, their connections to the LLM, and LoRA."""

import logging
import random
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.pinned import pin
from espnet_speechgpt.corpus.entry import TRAIN, VALID
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.instruct import letters
from espnet_speechgpt.instruct.builder import repeated
from espnet_speechgpt.instruct.dialogues import read_dialogues
from espnet_speechgpt.model.frozen.examples import (
    HEARD,
    LEXICON,
    SPOKEN,
    TURNS,
    TurnExample,
    write_examples,
)
from espnet_speechgpt.model.frozen.settings import (
    BACKBONE,
    CONNECTIONS,
    INPUT,
    LORA,
    OUTPUT,
    InputDescription,
    OutputDescription,
)
from espnet_speechgpt.prompt.letters import Alphabet
from espnet_speechgpt.recipe.configuration import FROZEN_PARTS, PARTS, Configuration
from espnet_speechgpt.recipe.forecast import results as forecast
from espnet_speechgpt.recipe.jobs import run_training
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.recipe.stage import Result, Stage
from espnet_speechgpt.recipe.stages.codebook import centroids_file, codebook
from espnet_speechgpt.recipe.stages.formatting import text
from espnet_speechgpt.recipe.stages.units import copies, pairs_hash, units
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.zoo.contents import ADAPTER, LM

VERSION = 1
NUMBERS = {OUTPUT: 6, BACKBONE: 8, INPUT: 9, CONNECTIONS: 10, LORA: 11}
MAX_HISTORY = 4  # turns before one that LoRA learns from
log = logging.getLogger(__name__)

type Utterances = Callable[[str], Iterator[letters.Transcribed]]  # of `TRAIN` or `VALID`


def _given(config: Configuration, part: str) -> Given | None:
    """That part of the model that this run starts from, if any."""
    if not (lm := config.reuse.lm):
        return None
    path = lm.path.with_name(ADAPTER) if part == LORA else lm.path / part
    return Given(path, lm.hashes) if path.is_dir() else None


@cache
def part_of(config: Configuration, part: str) -> Result | Given | None:
    """A part of this run's model. It may have no connections, and no adapter."""
    if part == BACKBONE:
        return _backbone(config)
    if part in config.frozen_parts:
        return _training(config, part)
    # These two belong to the LLM that they were trained with, and connections to the layers too.
    outdated = config.new_backbone or (part == CONNECTIONS and INPUT in config.frozen_parts)
    return None if part in (CONNECTIONS, LORA) and outdated else _given(config, part)


def _backbone(config: Configuration) -> Result | Given | None:
    if not config.new_backbone:
        return _given(config, BACKBONE)
    name = config.token_settings.backbone

    def fill(folder: Path) -> None:
        from espnet_speechgpt.model.frozen.lm import Backbone

        pin(name, folder / "model")
        Backbone.pinned(folder / "model")  # refuses one that can't serve

    inputs = {"pinned": config.sources.pretrained_hash(name)}
    parent = config.options.expdir
    return Result(parent, BACKBONE, NUMBERS[BACKBONE], inputs, VERSION, fill=fill, resumes=False)


def _training(config: Configuration, part: str) -> Result:
    data = {OUTPUT: [_spoken], INPUT: [_heard], CONNECTIONS: [_heard, _spoken], LORA: [_turns]}
    needed = {CONNECTIONS: [INPUT, OUTPUT, BACKBONE], LORA: [BACKBONE]}.get(part, [])
    start = {name: part_of(config, name) for name in needed} or {part: _given(config, part)}
    name = FROZEN_PARTS[part]

    def fill(folder: Path) -> None:
        options: dict[str, list] = {n: [each.model] for n, each in start.items() if each}
        options["examples"] = [examples(config).require() for examples in data[part]]
        if not needed and (centroids := centroids_file(config)):
            options["centroids"] = [centroids]
        run_training(config, "frozen", name, options, folder)

    def passes() -> Iterator[object]:
        heard = {n: weight * len(copies(config, n)) for n, weight in config.sources.lm1.items()}
        return forecast.of_frozen(config, part, heard)

    inputs = config.shaping("frozen", name) | {n: each and each.key for n, each in start.items()}
    inputs["examples"] = [examples(config, False).key for examples in data[part]]
    parent = config.options.expdir
    return Result(parent, name, NUMBERS[part], inputs, VERSION, fill=fill, forecast=passes)


def _examples(
    config: Configuration,
    name: str,
    stage: int,
    inputs: dict[str, Any],
    fill: Callable[[Path], None],
) -> Result:
    parent = config.options.dumpdir / "examples"
    return Result(parent, name, stage, inputs, VERSION, fill=fill, resumes=False)


def _utterances(
    config: Configuration, mix: Mix, varied: bool, part: str
) -> Iterator[letters.Transcribed]:
    rng = random.Random(0)
    for name, weight in (mix if part == TRAIN else config.sources.valid).items():
        for copy in copies(config, name) if varied and part == TRAIN else [0]:
            tables = units(config, name, copy).require(), text(config, name).require() / "text"
            yield from repeated(partial(letters.transcribed, *tables), weight, rng)


def _made_from(config: Configuration, mix: Mix, part: str, with_valid: bool) -> dict[str, Any]:
    start = _given(config, part)
    return {
        TRAIN: pairs_hash(config, mix),
        VALID: pairs_hash(config, config.sources.valid) if with_valid else None,
        "normalizer": config.language.normalizer.model_dump(),
        "start": start and start.key,
    }


def _write(folder: Path, table: str, examples: Callable[[str], Iterator[object]]) -> None:
    counts = [write_examples(folder / part / table, examples(part)) for part in PARTS]
    log.info("%s: %d examples to train on, and %d to validate on", table, *counts)
    if not counts[0]:
        raise ValueError(f"there is no {table} example: no usable utterance has a transcript")


def _heard(config: Configuration, with_valid: bool = True) -> Result:
    mix = config.sources.lm1
    utterances: Utterances = partial(_utterances, config, mix, True)

    def fill(folder: Path) -> None:
        book = Codebook.read(codebook(config).require())
        alphabet = Alphabet.of((u.text for u in utterances(TRAIN)), config.language.normalizer)
        description = InputDescription(
            codebook=book.fingerprint, codebook_sizes=book.sizes, alphabet=alphabet
        )
        if start := _given(config, INPUT):
            description = InputDescription.read(start.path)
            if new := "".join(sorted(set(alphabet.letters) - set(description.alphabet.letters))):
                log.warning("the given layers have no letter for these: %s", new)
        description.write(folder)
        alphabet = description.alphabet
        _write(folder, HEARD, lambda part: letters.heard_examples(utterances(part), alphabet))

    inputs = _made_from(config, mix, INPUT, with_valid)
    inputs["copies"] = [len(copies(config, name)) for name in mix]
    return _examples(config, HEARD, 7, inputs, fill)


def _spoken(config: Configuration, with_valid: bool = True) -> Result:
    mix, speakers = config.sources.text2unit, config.instruct_settings.reply_speakers
    path = config.sources.lexicon

    def utterances(part: str) -> Iterator[letters.Transcribed]:
        every = _utterances(config, mix, False, part)
        return (each for each in every if not speakers or each.speaker in speakers)

    def fill(folder: Path) -> None:
        book = Codebook.read(codebook(config).require())
        voices = sorted({each.speaker for each in utterances(TRAIN)})
        if unheard := set(speakers) - set(voices):
            raise ValueError(f"reply_speakers: no transcribed speaker is {min(unheard)!r}")
        if not voices:
            raise ValueError(f"no usable utterance has a transcript in: {', '.join(mix)}")
        alphabet = Alphabet.of((u.text for u in utterances(TRAIN)), config.language.normalizer)
        lexicon = letters.read_lexicon(path, alphabet) if path else {}
        phones = sorted({phone for said in lexicon.values() for phone in said})
        facts = {"codebook": book.fingerprint, "num_units": book.num_units}
        description = OutputDescription(alphabet=alphabet, voices=voices, phones=phones, **facts)
        if start := _given(config, OUTPUT):  # only the connections learn from these
            description, lexicon = OutputDescription.read(start.path), {}
        description.write(folder)
        words = letters.pronunciations(lexicon, phones)
        write_examples(folder / LEXICON, words.values())
        known = description.alphabet, description.voices, words
        _write(folder, SPOKEN, lambda part: letters.spoken_examples(utterances(part), *known))

    inputs = _made_from(config, mix, OUTPUT, with_valid)
    inputs |= {"speakers": speakers, "lexicon": config.sources.hash(path)}
    return _examples(config, SPOKEN, NUMBERS[OUTPUT], inputs, fill)


def _turns(config: Configuration, with_valid: bool = True) -> Result:
    sources = config.sources

    def turns(part: str) -> Iterator[TurnExample]:
        path, skip_bad = sources.dialogues(part), config.instruct_settings.skip_bad_records
        for dialogue in read_dialogues(path, skip_bad) if path else ():
            for n, turn in enumerate(dialogue):
                yield TurnExample(dialogue[max(0, n - MAX_HISTORY) : n], *turn, dialogue.system)

    def fill(folder: Path) -> None:
        if not sources.dialogues(TRAIN):
            raise ValueError(
                f"LM stage 3 needs {sources.datadir}/dialogues/train.jsonl; "
                "--lm3_config '' goes without it"
            )
        _write(folder, TURNS, turns)

    inputs = {part: sources.hash(sources.dialogues(part)) for part in PARTS[: 1 + with_valid]}
    return _examples(config, TURNS, 7, inputs | {"system": True}, fill)


def _trained(part: str, config: Configuration) -> list[Result | Given]:
    return list(filter(None, [part_of(config, part)]))


def _output_layers(config: Configuration) -> list[Result | Given]:
    is_needed = {OUTPUT, CONNECTIONS} & set(config.frozen_parts)
    return [_spoken(config), *_trained(OUTPUT, config)] if is_needed else []


def _other_examples(config: Configuration) -> list[Result]:
    heard = [_heard(config)] if {INPUT, CONNECTIONS} & set(config.frozen_parts) else []
    return heard + ([_turns(config)] if LORA in config.frozen_parts else [])


STAGES = [
    Stage(number, title, results, lambda config: config.reuse.spares(LM), frozen=True)
    for number, title, results in (
        (NUMBERS[OUTPUT], "train the speech output layers", _output_layers),
        (7, "spell the transcripts in letters", _other_examples),
        (NUMBERS[BACKBONE], "fetch and pin the backbone", partial(_trained, BACKBONE)),
        (NUMBERS[INPUT], "LM stage 1, the speech input layers", partial(_trained, INPUT)),
        (NUMBERS[CONNECTIONS], "LM stage 2, the connections", partial(_trained, CONNECTIONS)),
        (NUMBERS[LORA], "LM stage 3, LoRA on dialogues", partial(_trained, LORA)),
    )
]
