"""Checks that take seconds, of what a stage would otherwise refuse hours into a run."""

import logging
import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import babel

from espnet_speechgpt.artefacts.hub import Tag, hub_errors
from espnet_speechgpt.corpus.kaldi import DEFAULT_SPEAKER
from espnet_speechgpt.corpus.numbers import base_language
from espnet_speechgpt.corpus.piper import VOICES, voice_file
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.evaluation.languages import is_judged
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.training import defaults
from espnet_speechgpt.training.options import HONOURED

_ENGLISH_ONLY = re.compile(
    r"(wav2vec2|hubert)-.*(960|ll60k|lv60)|wav2vec2-base$|wavlm|whisper-.*\.en|SmolLM2?-|TinyLlama"
)
_ADAM = {"lr", "betas", "eps", "weight_decay", "amsgrad", "maximize", "foreach", "fused"}
_ADAM |= {"capturable", "differentiable", "decoupled_weight_decay"}
_CONFS = {"lm": "lm lm_conf model model_conf", "vocoder": "tts tts_conf", "text2unit": "model_conf"}
_CONFS |= {"frozen": "model_conf part system"}
_JUDGED = ("chat", "synthesize", "synthesize_new_instructions", "resynthesize", "recordings")
log = logging.getLogger(__name__)


def check_settings(config: Configuration, runs: Callable[[int], bool]) -> None:
    """Check all that needs no data. `runs` says whether a stage is part of this run."""
    for name, kind in config.trainings.items():
        _check_training(name, kind, config.training_configs[name])
    _check_language(config)
    models = {}
    if not config.reuse.codebook and config.sources.train and runs(3):
        models["encoder"] = config.unit_settings.encoder
    if config.new_backbone and runs(8):
        models["backbone"] = config.token_settings.backbone
    for role, name in models.items():
        if _ENGLISH_ONLY.search(name) and base_language(config.language.code) not in (None, "en"):
            log.warning("the %s %s knows little but English", role, name)
    counts = config.evaluation_settings.counts
    if runs(14) and any(getattr(counts, measure) != 0 for measure in _JUDGED):
        models["judge"] = config.evaluation_settings.judge.model
    for role, name in models.items():
        if not Path(name).expanduser().exists():
            _check_hub(f"the {role} {name}", Tag.unless_path(name), "config.json")
    for voice in config.instruct_settings.speaking.piper_voices if runs(7) else ():
        _check_hub(f"the Piper voice {voice}", Tag(VOICES), f"{voice_file(voice)}.json")


def check_data(config: Configuration) -> None:
    """Check the names of voices, and the files that later stages read, once stage 1 is done."""
    for stage in config.lm_stages:
        mix = config.mix_of(stage)
        for path in (*mix.speech_data, *getattr(mix, "text_data", ())):
            path.stat()
    folders = [config.sources.datadir / name for name in config.sources.encoded]
    if config.reuse.vocoder or not folders or not all((f / "utt2spk").exists() for f in folders):
        return
    speakers = {s for folder in folders for _, s in stream_table(folder / "utt2spk")}
    inference, known = config.inference_settings, speakers or {DEFAULT_SPEAKER}
    named = {"voice": [inference.voice or ""], "voices": inference.voices or []}
    named["reply_speakers"] = config.instruct_settings.reply_speakers
    for setting, names in named.items():
        if unknown := next((name for name in names if name and name not in known), None):
            some = ", ".join(sorted(known)[:10])
            raise ValueError(f"{setting}: no transcribed speaker is {unknown!r}. There are: {some}")


def _check_training(name: str, kind: defaults.Kind, given: dict[str, Any]) -> None:
    options, settings = defaults.STEP_OPTIONS[kind], defaults.resolved(kind, given)
    _check_names(name, given, {*options.model_fields, *HONOURED, *_CONFS[kind].split()})
    values = {"output_dir": ".", "ngpu": 0, "log_interval": 1, "use_tensorboard": True}
    values |= {key: settings[key] for key in options.model_fields if settings.get(key) is not None}
    options.parse({"max_steps": 1} | values, name)
    for optimizer in ("optim", "optim2"):
        if settings.get(optimizer) in ("adam", "adamw"):
            _check_names(f"{name}: {optimizer}_conf", settings[f"{optimizer}_conf"], _ADAM)
    # Defaults fill in every argument of our own classes, so one that only the user gave is wrong.
    chosen: dict[str, Any] = {
        key: given[key] for key in ("lm", "model", "tts", "part") if key in given
    }
    if head := defaults.lookup(given, "tts_conf", "generator_conf", "head"):
        chosen["tts_conf"] = {"generator_conf": {"head": head}}
    if defaults.lookup(given, "lm_conf", "lora") is not None:
        chosen["lm_conf"] = {"lora": {}}
    for key, usual in defaults.class_arguments(kind, defaults.OPTIONS[kind] | chosen).items():
        _check_nested(f"{name}: {key}", given.get(key), usual)


def _check_nested(place: str, given: Any, usual: Any) -> None:
    if isinstance(given, dict) and isinstance(usual, dict) and usual:
        _check_names(place, given, {*usual, *defaults.FROM_DATA})
        for key, value in given.items():
            _check_nested(f"{place}.{key}", value, usual.get(key))


def _check_names(place: str, given: Collection[str], known: Collection[str]) -> None:
    for name in (name for name in given if name not in known):
        like = "".join(f": did you mean {each}?" for each in get_close_matches(name, known, 1))
        raise ValueError(f"{place}: {name}: no such setting{like}")


def _check_language(config: Configuration) -> None:
    if not (code := config.language.code) or is_judged(code):
        return
    try:
        language = babel.Locale.parse(code.replace("-", "_")).language
    except (ValueError, babel.UnknownLocaleError):
        language = code if re.fullmatch("[a-z]{3}", code) else ""
    if not language or language != base_language(code):
        advice = f"write {language}" if language else "give its ISO 639 code, such as de"
        raise ValueError(f"language: the code {code!r} is not one that is understood: {advice}")
    log.warning("Whisper doesn't know the language %s, so no speech will be judged", code)


def _check_hub(what: str, tag: Tag, file: str) -> None:
    """Refuse what the Hub says is not there. Without the Hub, a job may still have it."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    if isinstance(try_to_load_from_cache(tag.repo, file, revision=tag.revision), str):
        return
    with hub_errors(f"{what} is not a folder here, and can't be downloaded"):
        try:
            hf_hub_download(tag.repo, file, revision=tag.revision)
        except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
            log.warning("%s is not in the cache, and the Hub can't be reached or refuses it", what)
