"""A result's key: whatever setting changes, the key is new or the result is the same."""

import inspect
import json
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from conftest import ANSWERS, PHRASES, Recipe, submit_here
from dummies import save_encoder, save_llm, write_corpus, write_dialogues

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint
from espnet_speechgpt.bin.stage import parse_options
from espnet_speechgpt.evaluation.settings import EvaluationSettings
from espnet_speechgpt.instruct.settings import InstructSettings
from espnet_speechgpt.model.objective import SpeechGPTModel
from espnet_speechgpt.model.rows import RowSettings
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.options import CONFIGS
from espnet_speechgpt.recipe.running import STAGES
from espnet_speechgpt.recipe.settings import LanguageSettings, TokenSettings
from espnet_speechgpt.recipe.stages import decode, score
from espnet_speechgpt.settings import Settings, write_yaml
from espnet_speechgpt.text2unit.espnet_model import TextToUnitModel
from espnet_speechgpt.text2unit.settings import PairSettings
from espnet_speechgpt.text2unit.transformer import Transformer
from espnet_speechgpt.tokenizer.codebook import UnitSettings
from espnet_speechgpt.training import defaults
from espnet_speechgpt.training.options import FITTING
from espnet_speechgpt.vocoder.generator import UnitGenerator
from espnet_speechgpt.vocoder.heads import HEADS
from espnet_speechgpt.vocoder.unit_hifigan import UnitHiFiGAN
from espnet_speechgpt.zoo.card import CardSettings
from espnet_speechgpt.zoo.manifest import InferenceSettings

GROUPS = {
    "language": LanguageSettings,
    "units": UnitSettings,
    "instruct": InstructSettings,
    "tokens": TokenSettings,
    "inference": InferenceSettings,
    "evaluation": EvaluationSettings,
    "card": CardSettings,
}
KINDS = {"vocoder": "vocoder", "text2unit": "text2unit"} | dict.fromkeys(
    ["lm1", "lm2", "lm3"], "lm"
)
OPTIONS = {"min_wav_duration": 0.17, "max_wav_duration": 0.3, "train_set": "train:2"}
OPTIONS |= {f"{use}_set": "valid" for use in ("codebook", "vocoder", "text2unit", "lm1")}
OPTIONS |= {"test_sets": "valid", "lm1_config": "", "lm3_config": "", "text2unit_config": ""}


def other_values(folder):
    """For the settings whose type doesn't suggest one, by the end of their name."""
    write_yaml(folder / "wordings.yaml", {"asr": ["Note it."], "tts": ["Read it."]})
    (folder / "units.txt").write_text("<sosp><1><2><eosp>\n")
    (folder / "pairs.csv").write_text("right,wrong\ndata/test/0.wav,data/test/1.wav\n")
    (folder / "questions.csv").write_text("question,answer,audio\nred,blue,data/test/0.wav\n")
    dialogues = str(write_dialogues(folder / "more.jsonl", [["Why?", "Because."]]))
    return {
        "code": "de",
        "tokenizer": "another",
        "normalizer.language": "de",
        "metrics": ["cer"],
        "replace": {"red": "pink"},
        "wordings": str(folder / "wordings.yaml"),
        "system": "Be brief.",
        "encoder": str(save_encoder(folder / "other_encoder")),
        "centroids": str(folder / "units.txt"),
        "backbone": str(save_llm(folder / "other_llm", tied=False)),
        "template": "paper",
        "frozen": None,  # another way of training, which has its own test below
        "listening": {"layer": 2, "num_units": 4},
        "speech_data": None,  # units from files need given centroids, which is another recipe
        "text_data": [dialogues],
        "piper_voices": ["en_US-john-medium"],
        "commands": ["cat"],
        "means": "text2unit",
        "reply_speakers": ["ann"],
        "pairs.speakers": ["ann"],
        "voice": "ann",
        "voices": ["ann"],
        "examples": ["red"],
        "counts_by_set": {"test": {"transcribe": 1}},
        "judge.model": "another/judge",
        "questions": {"mine": str(folder / "questions.csv")},
        "evaluation.pairs": {"mine": str(folder / "pairs.csv")},
        "evaluation.text": {"mine": str(folder / "units.txt")},
        "description": "Tones.",
        "license": "mit",
        "card.data": {"tones": "CC0"},
        "parts": {"encoder": "MIT"},
        "precision": "bfloat16",
        "lora": {"rank": 2},
        "targets": ["q_proj"],
        "freeze_param": ["lm.llm.model.norm"],
        **dict.fromkeys(["optim", "optim2"], "adam"),
        **dict.fromkeys(["lm", "model", "tts", "head"], "another"),
        "scale_discriminator_params": {"channels": 32},
        "period_discriminator_params": {"channels": 4},
        "periods": [2],
        "mel_conf": {"n_fft": 512},
        "decay": "linear",
        "unit_embeddings": "centroids",
        "normalize": True,
        "unlabelled_passes": 0.1,
        "best_by": "loss",
        "continue_from": "exp/other",
        **dict.fromkeys(["use_wandb", "wandb_project", "wandb_entity", "wandb_name"]),  # logs only
    }


def leaves(values, path=()):
    for name, value in values.items():
        if isinstance(value, Settings) or (
            isinstance(value, dict) and name.endswith(("conf", "lora"))
        ):
            yield from leaves(dict(value), (*path, name))
        else:
            yield (*path, name), value


def changes(config, others):
    """The options that change each setting in turn."""
    groups = {
        "language": config.language,
        "units": config.unit_settings,
        "card": config.card_settings,
    }
    groups |= {"instruct": config.instruct_settings, "tokens": config.token_settings}
    groups |= {"inference": config.inference_settings, "evaluation": config.evaluation_settings}
    assert all(isinstance(groups[name], kind) for name, kind in GROUPS.items())
    configs = {n: defaults.resolved(kind, config.training_configs[n]) for n, kind in KINDS.items()}
    configs["text2unit"]["pairs"] = config.pair_settings
    assert {*groups, *configs} == set(CONFIGS)
    for group, settings in (groups | configs).items():
        for keys, value in leaves(dict(settings)):
            if keys[-1] not in FITTING:  # they change only rounding and draws: see test_ranks.py
                new = another(".".join((group, *keys)), value, others)
                words = shlex.join([f"--{'.'.join(keys)}", json.dumps(new)])
                yield from [[f"--{group}_args", words]] * (new is not None)
    yield from ([f"--{name}", value] for name, value in OPTIONS.items())


def another(name, value, others):
    known = [other for end, other in others.items() if f".{name}".endswith(f".{end}")]
    if known and known[0] != value:
        return known[0]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float | None):
        return (
            value + 1
            if isinstance(value, int) and value > 1
            else 0.25
            if is_share(name, value)
            else 2
        )
    if isinstance(value, list):
        return [each / 2 for each in value]
    for kind in (InstructSettings, RowSettings, PairSettings):
        annotation = getattr(kind.model_fields.get(name.rpartition(".")[2]), "annotation", None)
        if get_origin(annotation) is Literal:
            return next(choice for choice in get_args(annotation) if choice != value)
    raise AssertionError(f"give {name} another value")


def is_share(name, value):
    return isinstance(value, float) or name.endswith(("probability", "ctc_weight", "share"))


def contents(folder):
    """Less the orders, logs and checkpoints, which name their own folder or the time."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        path: file_fingerprint(folder / path)
        for path in files
        if path.parts[0] not in ("tensorboard", "checkpoints", "record.json", "model.zip", ".lock")
        and not (len(path.parts) == 1 and path.suffix == ".yaml")
    }


class Jobs:
    """Runs a job only if none has had the same orders, which are all that it goes by."""

    def __init__(self, folder):
        self.folder, self.done = folder, {}

    def __call__(self, slot, folder, module, arguments, jobs=0, name=None):
        words = [str(word).replace(str(folder), "") for word in arguments]
        orders = repr(
            [module, words, jobs, sorted((p.name, p.read_bytes()) for p in folder.iterdir())]
        )
        if orders in self.done:
            shutil.copytree(self.done[orders], folder, dirs_exist_ok=True)
        else:
            submit_here(slot, folder, module, arguments, jobs)
            self.done[orders] = shutil.copytree(folder, self.folder / str(len(self.done)))


@pytest.fixture
def small(recipe, tmp_path, monkeypatch):
    made = Recipe(tmp_path, recipe.parts)
    for name, texts in {"train": PHRASES[:9], "valid": PHRASES[:2], "test": PHRASES[:2]}.items():
        write_corpus(made.data / name, [*texts, *ANSWERS.values()])
    write_dialogues(made.data / "dialogues/train.jsonl", ANSWERS.items())
    monkeypatch.setattr("espnet_speechgpt.recipe.jobs.submit", Jobs(tmp_path / "jobs"))
    options = [*made.text2unit(max_steps=1), "--evaluation_args", "--counts text2unit=0"]
    options += [word for n in "123" for word in (f"--lm{n}_args", "--max_steps 1")]
    options += ["--lm2_args", "--model_conf ctc_weight=0.5", "--vocoder_args", "--max_steps 1"]
    options += ["--instruct_args", "--speaking means=recordings --lm2 unlabelled_passes=0.5"]
    options += ["--inference_args", "--sampling max_text_tokens=3"]
    made.run(*options)
    return made, options


def results_of(config):
    stages = (stage for stage in STAGES if stage.belongs_to(config) and not stage.skipped(config))
    return [result for stage in stages for result in stage.results(config)]


@pytest.mark.long
def test_each_setting_gives_a_new_key_or_the_same_bytes(small, tmp_path):
    made, options = small
    config = Configuration(parse_options(made.arguments(*options)))
    before = {result.path: contents(result.path) for result in results_of(config)}
    tried = 0
    for change in changes(config, other_values(tmp_path)):
        for result in results_of(Configuration(parse_options(made.arguments(*options, *change)))):
            if result.done:
                with tempfile.TemporaryDirectory(dir=tmp_path) as again:
                    result.fill(Path(again))
                    assert contents(Path(again)) == before[result.path], (change, result.name)
        tried += 1
    assert tried > 250


def keys(recipe, *options):
    return {
        w.name: w.key for w in results_of(Configuration(parse_options(recipe.arguments(*options))))
    }


@pytest.mark.xdist_group("frozen")
@pytest.mark.parametrize(
    "option, value, renewed",
    [
        ("lm2_args", "--model_conf unit_dropout=0.2", {"lm2"}),
        ("lm1_args", "--model_conf width=16", {"lm1", "lm2"}),
        ("text2unit_args", "--model_conf expansion=2", {"text2unit", "lm2"}),
        ("backbone", "another/llm", {"backbone", "lm2"}),
        ("instruct_args", "--reply_speakers [ann]", {"spoken", "text2unit", "lm2"}),
        ("instruct_args", "--varied_copies 1", {"varied-train", "heard", "lm1", "lm2"}),
        ("language_args", "--system Hello", set()),
    ],
)
def test_a_setting_of_the_frozen_way_renews_only_what_it_shapes(
    frozen_recipe, option, value, renewed
):
    changed = keys(frozen_recipe, f"--{option}", value).items() - keys(frozen_recipe).items()
    assert {name for name, _ in changed} == {*renewed, "pack", "decode-test", "score-test"}


def test_stage_3s_data_follows_stage_2s_unlabelled_passes(recipe):
    asked = (("--instruct_args", f"--lm2 unlabelled_passes={n}") for n in (0.1, 0.5, 1))
    assert len({keys(recipe, *options)["lm3"] for options in asked}) == 3


def test_a_default_counts_as_if_it_were_stated(recipe, monkeypatch):
    before = keys(recipe)
    stated = "--grad_clip 1000.0 --decay cosine --tts_conf generator_conf.keep_pace=true"
    assert keys(recipe, "--vocoder_args", stated) == before
    monkeypatch.setitem(defaults.GENERATOR, "keep_pace", False)
    assert keys(recipe)["vocoder"] != before["vocoder"]


@pytest.mark.parametrize("kind, renewed", [("score", set()), ("decode", {"score-test"})])
def test_a_new_version_of_a_stage_renews_what_follows_from_it(recipe, monkeypatch, kind, renewed):
    before = keys(recipe)
    stage = {"score": score, "decode": decode}[kind]
    monkeypatch.setattr(stage, "VERSION", stage.VERSION + 1)
    assert {name for name, _ in keys(recipe).items() - before.items()} == {f"{kind}-test", *renewed}


@pytest.mark.parametrize(
    "kind, listed",
    [
        (SpeechLM, defaults.SPEECH_LM),
        (SpeechGPTModel, defaults.SPEECHGPT),
        (UnitHiFiGAN, defaults.HIFIGAN | defaults.HIFIGAN_LOSSES),
        (UnitGenerator, defaults.GENERATOR),
        (TextToUnitModel, defaults.TEXT_TO_UNIT),
        (Transformer, defaults.TRANSFORMER),
        *((head, defaults.HEADS[name]) for name, head in HEADS.items()),
    ],
)
def test_the_keys_know_every_default_of_our_classes(kind, listed):
    from_data = {"vocab_size", "backbone", "dtype", "device", "odim", "spks", "aligned"}
    from_data |= {"llm", "hop_length", "deduplicated"}
    left_out = {*from_data, "for_training", "generator_conf", "head_conf", "transformer_conf"}
    parameters = inspect.signature(kind).parameters.items()
    own = {n: p.default for n, p in parameters if p.default is not p.empty and n not in left_out}
    assert json.loads(json.dumps(own)) == listed
