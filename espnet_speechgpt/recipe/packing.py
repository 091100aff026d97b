"""Stage 12: the model folder and its zip, from trained parts and from those of other models."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.whole import point
from espnet_speechgpt.corpus.audio import FRAME_SHIFT, SAMPLE_RATE
from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.lm.store import TokenStore
from espnet_speechgpt.lm.tokenize import Longest
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.recipe.plan import Plan, model_in
from espnet_speechgpt.recipe.tokens import LONGEST
from espnet_speechgpt.recipe.work import Work
from espnet_speechgpt.units.dump import UnitDump
from espnet_speechgpt.zoo import assembly
from espnet_speechgpt.zoo.archive import write_zip
from espnet_speechgpt.zoo.contents import LM, VOCODER
from espnet_speechgpt.zoo.manifest import FILE as MANIFEST
from espnet_speechgpt.zoo.manifest import Manifest
from espnet_speechgpt.zoo.origins import Origin, read_origins, write_origins
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

_LENGTHS = ["piece_seconds", "piece_characters", "piece_units"]
_LENGTHS += ["answer_units", "reply_tokens", "history_tokens"]
CTC_WEIGHT = 0.3  # in decoding, for a model that has learned the CTC side loss
log = logging.getLogger(__name__)


def pack(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        model = folder / "model"
        for part in (plan.codebook, plan.last_lm, plan.last_vocoder):
            part.require()
        assembly.add_codebook(model, plan.codebook.path)
        _add_lm(plan, model)
        _add_vocoder(plan, model)
        assembly.add_checksums(model)
        manifest = _manifest(plan, list(VocoderFolder(model / VOCODER).speakers))
        assembly.add_manifest(model, manifest.with_defaults(plan.inference_settings))
        write_zip(model, folder / "model.zip")

    yield Work(plan.pack, fill)


def point_at_model(plan: Plan) -> None:
    if plan.reuse.model:  # the links stay with the model that was trained here
        return
    expdir, packed = plan.options.expdir, plan.pack.require()
    for name in ("model", "model.zip"):
        point(expdir / name, packed / name)
    log.info("the model is %s", expdir / "model")


def _add_lm(plan: Plan, model: Path) -> None:
    if not plan.lm_stages:
        assembly.add_lm(model, model_in(plan.last_lm))
        return
    assembly.add_trained_lm(model, plan.last_lm.path)
    if start := plan.reuse.lm:
        name = plan.options.lm_from or plan.options.download_model
        origins = [*read_origins(start.path), Origin.of("fine-tuned from", name)]
    else:
        origins = [Origin.of("backbone", plan.token_settings.backbone)]
    write_origins(model / LM, origins)


def _add_vocoder(plan: Plan, model: Path) -> None:
    if not plan.trains_vocoder:
        assembly.copy_part(model_in(plan.last_vocoder), model / VOCODER)
        return
    start = plan.reuse.vocoder
    assembly.add_trained_vocoder(model, plan.vocoder.path, start.path if start else None)
    if start:
        name = plan.options.vocoder_from or plan.options.download_model
        origins = [*read_origins(start.path), Origin.of("vocoder fine-tuned from", name)]
        write_origins(model / VOCODER, origins)


def _manifest(plan: Plan, speakers: list[str]) -> Manifest:
    """What this run's LM stages taught, on top of what a given LM knew."""
    given = plan.reuse.lm
    known = Manifest.read(given.path.parent).model_dump() if given else {}
    learned = _learned(plan, set(known.get("tasks", []))) if plan.lm_stages else {}
    if known and learned:
        learned |= {name: max(known[name], learned[name]) for name in _LENGTHS}
        learned["normalize_text"] &= known["normalize_text"]
        if "lm2" not in plan.lm_stages:  # where it learns to follow instructions
            for name in ("instructions", "asr_wordings", "normalize_text", "normalizer"):
                del learned[name]
    values: dict[str, Any] = {"sampling": {}}
    values |= known | learned | {"language": plan.language.code}
    values["normalizer"] = dict(values["normalizer"], language=plan.language.code)
    if values["trained_with_ctc"] != known.get("trained_with_ctc"):
        values["sampling"]["ctc_weight"] = CTC_WEIGHT if values["trained_with_ctc"] else 0
    values["voices"] = voices = plan.inference_settings.voices or _voices(plan, speakers)
    if values.get("voice") not in voices and (
        values.get("voice") or not (given and plan.reuse.vocoder)
    ):
        values["voice"] = _main_voice(plan, voices)
    return Manifest(**values)


def _voices(plan: Plan, speakers: list[str]) -> list[str]:
    """The vocoder's speakers, less those that this LM or a given vocoder's only listened to."""
    heard, replying = set[str](), {*plan.instruct_settings.reply_speakers}
    if given := plan.reuse.vocoder:
        model = given.path.parent
        offered = Manifest.read(model).voices if (model / MANIFEST).exists() else None
        heard = set(VocoderFolder(given.path).speakers) - set(offered or speakers)
    elif replying:
        tables = (plan.units[name].require() / "utt2spk" for name in plan.sources.train)
        heard = {speaker for table in tables for _, speaker in stream_table(table)}
    heard -= {*replying, plan.inference_settings.voice or ""}
    return [speaker for speaker in speakers if speaker not in heard] or speakers


def _learned(plan: Plan, tasks: set[Task]) -> dict[str, Any]:
    """`tasks` are those that the LM knew before."""
    stores = [plan.tokens(stage, TRAIN).require() for stage in plan.lm_stages]
    longest = [Longest(**json.loads((store / LONGEST).read_text())) for store in stores]
    paired = dict(zip(plan.lm_stages, longest, strict=True)).get("lm2", Longest())
    rates = (UnitDump(units.require()).per_second for units in plan.units.values())
    per_second = next(filter(None, rates), SAMPLE_RATE / FRAME_SHIFT)  # at most, without audio
    for stage, store in zip(plan.lm_stages, stores, strict=True):
        # The CTC side loss makes units predict text, unless the same stage has them predict units.
        tasks = tasks - {Task.CONTINUATION} if plan.ctc_weight(stage) else tasks
        tasks = tasks | set(map(Task, TokenStore(store).tokens))
    return {
        "tasks": sorted(tasks),
        "instructions": {Task.ASR: plan.wordings.asr[0], Task.TTS: plan.wordings.tts[0]},
        "asr_wordings": plan.wordings.asr + plan.wordings.asr_held_out,
        "trained_with_ctc": bool(plan.ctc_weight(plan.lm_stages[-1])),
        "normalize_text": plan.instruct_settings.normalize_text,
        "normalizer": plan.language.normalizer,
        "piece_seconds": paired.units / per_second,
        "piece_characters": paired.characters,
        "piece_units": paired.units,
        "answer_units": max(each.answer_units for each in longest),
        "reply_tokens": max(each.reply for each in longest),
        "history_tokens": max(each.history for each in longest),
    }


def _main_voice(plan: Plan, voices: list[str]) -> str:
    """Among the speakers who reply, the one with the most speech."""
    seconds: Counter[str] = Counter()
    for name in plan.sources.vocoder:
        seconds.update(FormattedSet(plan.audio[name].require()).speaker_seconds)
    replying = [voice for voice in plan.instruct_settings.reply_speakers if voice in voices]
    return max(replying or voices, key=seconds.__getitem__)
