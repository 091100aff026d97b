"""For stage 12: what a trained model can do, and its defaults."""

import json
from collections import Counter
from typing import Any

from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.model.rows import Longest
from espnet_speechgpt.model.token_store import TokenStore
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.pieces import MAX_CLAUSE_CHARACTERS
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.lm_stages import CROSS_MODAL
from espnet_speechgpt.recipe.stages.codebook import codebook
from espnet_speechgpt.recipe.stages.formatting import audio
from espnet_speechgpt.recipe.stages.tokens import LONGEST, tokens
from espnet_speechgpt.recipe.stages.units import units
from espnet_speechgpt.tokenizer.codebook import Codebook
from espnet_speechgpt.tokenizer.dump import UnitDump
from espnet_speechgpt.zoo.manifest import FILE as MANIFEST
from espnet_speechgpt.zoo.manifest import Manifest, Sampling
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

_LENGTHS = ["piece_seconds", "piece_characters", "piece_units"]
_LENGTHS += ["answer_units", "reply_tokens", "history_tokens", "system_characters"]
CTC_WEIGHT = 0.3  # in decoding, for a model that has learned the CTC side loss
# A small LLM gets more facts right when it doesn't sample.
FROZEN_SAMPLING = {"temperature": 0, "beam": 4, "ctc_weight": 0.5}


def manifest_of(config: Configuration, speakers: list[str]) -> Manifest:
    """The manifest: what this run's LM stages taught, on top of what a given LM knew."""
    given = config.reuse.lm
    known = Manifest.read(given.path.parent).model_dump() if given else {}
    learned = _learned(config, set(known.get("tasks", []))) if config.lm_stages else {}
    known = known or (_of_a_frozen_llm(config) if config.frozen else {})
    if known and learned:
        learned |= {name: max(known[name], learned[name]) for name in _LENGTHS}
        learned["normalize_text"] &= known["normalize_text"]
        if CROSS_MODAL not in config.lm_stages:  # where it learns to follow instructions
            for name in ("instructions", "asr_wordings", "normalize_text", "normalizer"):
                del learned[name]
    values: dict[str, Any] = {"sampling": {}}
    values |= known | learned | {"language": config.language.code}
    values["normalizer"] = dict(values["normalizer"], language=config.language.code)
    if values["trained_with_ctc"] != known.get("trained_with_ctc"):
        values["sampling"]["ctc_weight"] = CTC_WEIGHT if values["trained_with_ctc"] else 0
    values["voices"] = voices = config.inference_settings.voices or _voices(config, speakers)
    if values.get("voice") not in voices and (
        values.get("voice") or not (given and config.reuse.vocoder)
    ):
        values["voice"] = _main_voice(config, voices)
    return Manifest(**values)


def _of_a_frozen_llm(config: Configuration) -> dict[str, Any]:
    """What speech layers and an LLM can do, whatever the corpus."""
    return _wordings(config) | {
        "frozen": True,
        "tasks": sorted(set(Task) - {Task.CONTINUATION}),
        "sampling": dict(FROZEN_SAMPLING),
        "trained_with_ctc": True,
        "normalize_text": True,
        "piece_seconds": 20,
        "piece_characters": MAX_CLAUSE_CHARACTERS,
        "piece_units": 0,
        "reply_tokens": Sampling().max_text_tokens,
        "history_tokens": 1536,
    }


def _wordings(config: Configuration) -> dict[str, Any]:
    return {
        "instructions": {Task.ASR: config.wordings.asr[0], Task.TTS: config.wordings.tts[0]},
        "asr_wordings": config.wordings.asr + config.wordings.asr_held_out,
        "normalizer": config.language.normalizer,
    }


def _voices(config: Configuration, speakers: list[str]) -> list[str]:
    """The vocoder's speakers, less those that this LM or a given vocoder's only listened to."""
    heard, replying = set[str](), {*config.instruct_settings.reply_speakers}
    if given := config.reuse.vocoder:
        model = given.path.parent
        offered = Manifest.read(model).voices if (model / MANIFEST).exists() else None
        heard = set(VocoderFolder(given.path).speakers) - set(offered or speakers)
    elif replying:
        tables = (units(config, name).require() / "utt2spk" for name in config.sources.train)
        heard = {speaker for table in tables for _, speaker in stream_table(table)}
    heard -= {*replying, config.inference_settings.voice or ""}
    return [speaker for speaker in speakers if speaker not in heard] or speakers


def _learned(config: Configuration, tasks: set[Task]) -> dict[str, Any]:
    """The manifest's values that follow from the LM stages. The LM knew `tasks` before them."""
    stores = [tokens(config, stage, TRAIN).require() for stage in config.lm_stages]
    longest = [Longest(**json.loads((store / LONGEST).read_text())) for store in stores]
    paired = dict(zip(config.lm_stages, longest, strict=True)).get(CROSS_MODAL, Longest())
    rates = (UnitDump(units(config, name).require()).per_second for name in config.sources.encoded)
    # Without audio, a unit is taken to last one frame.
    per_second = next(filter(None, rates), Codebook.read(codebook(config).path).frame_rate)
    for stage, store in zip(config.lm_stages, stores, strict=True):
        # The CTC side loss makes units predict text, unless the same stage has them predict units.
        tasks = tasks - {Task.CONTINUATION} if config.ctc_weight(stage) else tasks
        tasks = tasks | set(map(Task, TokenStore(store).tokens))
    return _wordings(config) | {
        "tasks": sorted(tasks),
        "trained_with_ctc": bool(config.ctc_weight(config.lm_stages[-1])),
        "normalize_text": config.instruct_settings.normalize_text,
        "piece_seconds": paired.units / per_second,
        "piece_characters": paired.characters,
        "piece_units": paired.units,
        "answer_units": max(each.answer_units for each in longest),
        "reply_tokens": max(each.reply for each in longest),
        "history_tokens": max(each.history for each in longest),
        "system_characters": max(each.system for each in longest),
    }


def _main_voice(config: Configuration, voices: list[str]) -> str:
    """Among the speakers who reply, the one with the most speech."""
    seconds: Counter[str] = Counter()
    for name in config.sources.vocoder:
        seconds.update(FormattedSet(audio(config, name).require()).speaker_seconds)
    replying = [voice for voice in config.instruct_settings.reply_speakers if voice in voices]
    return max(replying or voices, key=seconds.__getitem__)
