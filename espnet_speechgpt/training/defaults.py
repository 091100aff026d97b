"""Every default that shapes a training, without torch: a recipe's keys need them at every run.

A task trains with these. A test holds our classes' own defaults, for other callers, to them.
"""

from typing import Any, Literal

from espnet_speechgpt.model.frozen.settings import MODEL_CONF
from espnet_speechgpt.model.settings import LoraSettings
from espnet_speechgpt.training.options import DEFAULT_STEPS, LMOptions, StepOptions, VocoderOptions

type Kind = Literal["lm", "vocoder", "text2unit", "frozen"]
type Config = dict[str, Any]

_GAN_ADAM = {"lr": 2e-4, "betas": [0.8, 0.99]}
_SHARED = {"seed": 0, "freeze_param": [], "optim": "adamw", "grad_clip": 1.0}
# The options of ESPnet's parser. A config's value replaces the whole of one.
OPTIONS: dict[Kind, Config] = {
    "lm": _SHARED
    | {"lm": "unit_llm", "model": "speechgpt", "optim_conf": {"lr": 2e-4}, "batch_size": 8},
    "vocoder": _SHARED
    | {"tts": "unit_hifigan", "batch_size": 16, "grad_clip": 1000.0}
    | {"optim_conf": _GAN_ADAM, "optim2": "adamw", "optim2_conf": _GAN_ADAM},
    "text2unit": _SHARED | {"optim_conf": {"lr": 5e-4}, "batch_size": 32},
    "frozen": _SHARED | {"optim_conf": {"lr": 2e-3}, "batch_size": 16},
}
STEP_OPTIONS: dict[Kind, type[StepOptions]] = {
    "lm": LMOptions,
    "vocoder": VocoderOptions,
    "text2unit": StepOptions,
    "frozen": StepOptions,
}

# The arguments of our classes.
FROM_DATA = {"vocab_size", "backbone", "dtype", "device", "llm", "odim", "spks", "aligned"}
FROM_DATA |= {"hop_length", "deduplicated", "for_training"}  # a config may state these too
SPEECH_LM = {"lora": None, "base_bits": None, "plain_layers": False}
SPEECHGPT = {"unit_noise": 0.0, "ctc_weight": 0.0, "ctc_head": True}
HIFIGAN = {"discriminator_conf": None, "mel_conf": None, "segment_frames": 28}
HIFIGAN_LOSSES = {"lambda_mel": 45.0, "lambda_feat_match": 2.0, "lambda_duration": 1.0}
GENERATOR = {"unit_width": 128, "voice_width": 128, "head": "hifigan"}
GENERATOR |= {"duration_channels": 128, "duration_dropout": 0.2, "keep_pace": True}
HEADS: dict[str, Config] = {
    "hifigan": {"channels": 512, "rates": [5, 4, 4, 2, 2], "kernels": [11, 8, 8, 4, 4]}
    | {"residual_kernels": [3, 7, 11], "dilations": [1, 3, 5]},
    "istft": {"channels": 192, "layers": 4, "n_fft": 640},
}
TEXT_TO_UNIT = {"label_smoothing": 0.1, "unit_noise": 0.0}
TRANSFORMER: Config = {"width": 512, "heads": 8, "feed_forward": 2048, "dropout": 0.1}
TRANSFORMER |= {"encoder_layers": 6, "decoder_layers": 6, "text_window": None, "unit_window": None}


def resolved(kind: Kind, config: Config) -> Config:
    """A training's config, with every default that it leaves out."""
    fields = STEP_OPTIONS[kind].model_fields.items()
    config = {n: f.default for n, f in fields if not f.is_required()} | OPTIONS[kind] | config
    config.setdefault("max_steps", None if config["epochs"] else DEFAULT_STEPS)
    return config | class_arguments(kind, config)


def class_arguments(kind: Kind, config: Config, begun: Config | None = None) -> Config:
    """The `_conf` options of our own classes, in full.

    `begun` is the `config.yaml` of a training that is being resumed. It goes on with its own
    `new_rows`, `ctc_head` and `keep_pace`, which were off where it doesn't state them.
    """

    def as_begun(*keys: str) -> Config:
        return {} if begun is None else {keys[-1]: bool(lookup(begun, *keys))}

    def filled(defaults: Config, *keys: str) -> Config:
        given = lookup(config, *keys)
        if not isinstance(given or {}, dict):
            raise ValueError(f"{'.'.join(keys)}: expected `name: value` pairs, not {given!r}")
        return defaults | (given or {})

    arguments: Config = {}
    if kind == "lm" and config["lm"] == OPTIONS[kind]["lm"]:
        arguments["lm_conf"] = lm = filled(SPEECH_LM, "lm_conf")
        if lm["lora"] is not None:
            lora = LoraSettings().model_dump() | as_begun("lm_conf", "lora", "new_rows")
            lm["lora"] = filled(lora, "lm_conf", "lora")
    if kind == "lm" and config["model"] == OPTIONS[kind]["model"]:
        objective = SPEECHGPT | as_begun("model_conf", "ctc_head")
        arguments["model_conf"] = filled(objective, "model_conf")
    if kind == "vocoder" and config["tts"] == OPTIONS[kind]["tts"]:
        keys = "tts_conf", "generator_conf"
        arguments["tts_conf"] = tts = filled(HIFIGAN | HIFIGAN_LOSSES, "tts_conf")
        tts["generator_conf"] = generator = filled(GENERATOR | as_begun(*keys, "keep_pace"), *keys)
        generator["head_conf"] = filled(HEADS.get(str(generator["head"]), {}), *keys, "head_conf")
    if kind == "text2unit":
        arguments["model_conf"] = model = filled(TEXT_TO_UNIT, "model_conf")
        model["transformer_conf"] = filled(TRANSFORMER, "model_conf", "transformer_conf")
    if kind == "frozen":
        if config.get("part") not in MODEL_CONF:
            raise ValueError(f"--part must be one of {', '.join(MODEL_CONF)}")
        settings = MODEL_CONF[config["part"]].parse(filled({}, "model_conf"), "model_conf")
        arguments["model_conf"] = settings.model_dump()
    return arguments


def lookup(config: Any, *keys: str) -> Any:
    """The value that the keys lead to, or None."""
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config
