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
from espnet_speechgpt.zoo.manifest import Manifest, Sampling
from espnet_speechgpt.zoo.origins import Origin, read_origins, write_origins
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

_LENGTHS = ["piece_seconds", "piece_characters", "piece_units"]
_LENGTHS += ["answer_units", "reply_tokens", "history_tokens"]
log = logging.getLogger(__name__)


def pack(plan: Plan) -> Iterator[Work]:
    def fill(folder: Path) -> None:
        model = folder / "model"
        for part in (plan.codebook, plan.last_lm, plan.last_vocoder):
            part.require()
        assembly.add_codebook(model, plan.codebook.path)
        _add_lm(plan, model)
        _add_vocoder(plan, model)
        manifest = _manifest(plan, list(VocoderFolder(model / VOCODER).speakers))
        assembly.add_manifest(model, manifest.with_defaults(plan.inference_settings))
        write_zip(model, folder / "model.zip")

    yield Work(plan.pack, fill)


def point_at_model(plan: Plan) -> None:
    if plan.reuse.model:  # the links stay with the model that was trained here
        return
    expdir, packed = plan.options.expdir, plan.pack.require()
    if (expdir / "model").resolve() != (packed / "model").resolve():
        # These are another model's, whose scores are kept.
        for name in ("RESULTS.md", "results.json", "report.html"):
            (expdir / name).unlink(missing_ok=True)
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


def _manifest(plan: Plan, voices: list[str]) -> Manifest:
    """What this run's LM stages taught, on top of what a given LM knew."""
    learned = _learned(plan) if plan.lm_stages else {}
    if not plan.reuse.lm:
        voice = _main_voice(plan, voices)
        return Manifest(**learned, voice=voice, sampling=Sampling(), language=plan.language.code)
    known = Manifest.read(plan.reuse.lm.path.parent).model_dump()
    if learned:
        learned |= {name: max(known[name], learned[name]) for name in _LENGTHS}
        learned["tasks"] = sorted({*known["tasks"], *learned["tasks"]})
        learned["normalize_text"] &= known["normalize_text"]
        learned["language"] = plan.language.code or known["language"]
        if "lm2" not in plan.lm_stages:  # where it learns to follow instructions
            del learned["instructions"], learned["normalize_text"], learned["normalizer"]
        if not learned["trained_with_ctc"]:
            known["sampling"]["ctc_weight"] = 0
    if known["voice"] not in voices and (known["voice"] or not plan.reuse.vocoder):
        known["voice"] = _main_voice(plan, voices)
    return Manifest(**known | learned)


def _learned(plan: Plan) -> dict[str, Any]:
    stores = [plan.tokens(stage, TRAIN).require() for stage in plan.lm_stages]
    longest = [Longest(**json.loads((store / LONGEST).read_text())) for store in stores]
    paired = dict(zip(plan.lm_stages, longest, strict=True)).get("lm2", Longest())
    rates = (UnitDump(units.require()).per_second for units in plan.units.values())
    per_second = next(filter(None, rates), SAMPLE_RATE / FRAME_SHIFT)  # at most, without audio
    last_lm = plan.training_configs[plan.lm_stages[-1]]
    return {
        "tasks": sorted({Task(task) for store in stores for task in TokenStore(store).tokens}),
        "instructions": {Task.ASR: plan.wordings.asr[0], Task.TTS: plan.wordings.tts[0]},
        "trained_with_ctc": bool(last_lm.get("model_conf", {}).get("ctc_weight")),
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
