"""fairseq's CodeHiFiGAN, which is our HiFi-GAN head under other names."""

import json
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from espnet_speechgpt.artefacts.weights import renamed
from espnet_speechgpt.corpus.audio import SAMPLE_RATE

VOICE_WIDTH = 128  # for a vocoder that has one voice, so that fine-tuning can add others
_RENAMED = {
    r"^dict\.": "units.",
    r"^spkr\.": "voices.",
    r"^dur_predictor\.conv1\.0\.": "duration_predictor.convs.0.",
    r"^dur_predictor\.conv2\.0\.": "duration_predictor.convs.1.",
    r"^dur_predictor\.ln1\.": "duration_predictor.norms.0.",
    r"^dur_predictor\.ln2\.": "duration_predictor.norms.1.",
    r"^dur_predictor\.": "duration_predictor.",
    r"^(conv_pre|ups|resblocks|conv_post)\.": r"head.\1.",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
}
_HEARS_THE_VOICE = "head.conv_pre.parametrizations.weight.original1"
_TIMES_THE_VOICE = "duration_predictor.convs.0.weight"


def convert(
    state: dict[str, torch.Tensor], config_path: Path
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return (our `generator_conf`, the weights under our names)."""
    config = _read_config(config_path)
    weights = renamed({name: weight.float() for name, weight in state.items()}, _RENAMED)
    # What doesn't depend on the voice there gets zeros for it here.
    blind = [_TIMES_THE_VOICE] + [_HEARS_THE_VOICE] * ("voices.weight" not in weights)
    voice_width = weights.setdefault("voices.weight", torch.zeros(1, VOICE_WIDTH)).shape[1]
    for name in blind:
        weights[name] = F.pad(weights[name], (0, 0, 0, voice_width))
    conf = {
        "unit_width": config["embedding_dim"],
        "voice_width": voice_width,
        "duration_channels": config["dur_predictor_params"]["var_pred_hidden_dim"],
        "head": "hifigan",
        "head_conf": {
            "channels": config["upsample_initial_channel"],
            "rates": config["upsample_rates"],
            "kernels": config["upsample_kernel_sizes"],
            "residual_kernels": config["resblock_kernel_sizes"],
            "dilations": config["resblock_dilation_sizes"][0],
        },
    }
    return conf, weights


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a CodeHiFiGAN's config.json: {error}") from None
    dilations = config["resblock_dilation_sizes"]
    faults = {
        "has no duration predictor, and units come without repeats": not config.get(
            "dur_predictor_params"
        ),
        "needs a pitch, which units don't have": config.get("f0"),
        "takes a speaker's embedding in place of a number": config.get("embedder_params"),
        "has other dilations for each kernel": any(d != dilations[0] for d in dilations),
        "is not for 16 kHz": config.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE,
    }
    for fault in filter(faults.get, faults):
        raise ValueError(f"the vocoder of {path} {fault}")
    return config
