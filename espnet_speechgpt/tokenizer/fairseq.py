"""fairseq's HuBERT checkpoints as transformers models, without fairseq."""

import ast
from pathlib import Path
from typing import Any

import torch
from transformers import HubertConfig, HubertModel

from espnet_speechgpt.artefacts.pickles import StandIn, read_checkpoint
from espnet_speechgpt.artefacts.weights import fill_module, renamed

_RENAMED = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2(\.1)?\.": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"pos_conv\.0\.bias": "pos_conv_embed.conv.bias",
    r"pos_conv\.0\.weight_g": "pos_conv_embed.conv.parametrizations.weight.original0",
    r"pos_conv\.0\.weight_v": "pos_conv_embed.conv.parametrizations.weight.original1",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.self_attn\.": ".attention.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
}
_OF_PRETRAINING = ("mask_emb", "label_embs_concat", "final_proj.", "target_glu.")


def convert_hubert(path: Path, folder: Path) -> bool:
    """Write a transformers folder. Returns whether the model wants a normalised waveform."""
    checkpoint = read_checkpoint(path)
    if "label_embs_concat" not in checkpoint.get("model", {}):
        raise ValueError(f"{path} is not a pre-trained HuBERT of fairseq's")
    groups = _plain(checkpoint.get("cfg")) or {"model": _plain(checkpoint.get("args"))}
    settings = (groups.get("model") or {}) | (groups.get("task") or {})
    try:
        config = _config(settings)
    except (KeyError, ValueError, SyntaxError, TypeError) as error:
        raise ValueError(f"{path}: can't read the model's settings: {error!r}") from None
    used = {n: w for n, w in checkpoint["model"].items() if not n.startswith(_OF_PRETRAINING)}
    weights = renamed(used, _RENAMED)
    if config.conv_dim[-1] == config.hidden_size:  # fairseq then has no projection
        weights["feature_projection.projection.weight"] = torch.eye(config.hidden_size)
        weights["feature_projection.projection.bias"] = torch.zeros(config.hidden_size)
    model = HubertModel(config)
    fill_module(model, weights, path)
    model.save_pretrained(folder)
    return bool(settings.get("normalize"))


def _config(settings: dict[str, Any]) -> Any:
    widths, kernels, strides = zip(*_convolutions(settings["conv_feature_layers"]), strict=True)
    return HubertConfig(
        hidden_size=settings["encoder_embed_dim"],
        num_hidden_layers=settings["encoder_layers"],
        num_attention_heads=settings["encoder_attention_heads"],
        intermediate_size=settings["encoder_ffn_embed_dim"],
        hidden_act={"gelu": "gelu", "relu": "relu"}[settings["activation_fn"]],
        do_stable_layer_norm=settings["layer_norm_first"],
        feat_extract_norm={"default": "group", "layer_norm": "layer"}[settings["extractor_mode"]],
        conv_dim=widths,
        conv_kernel=kernels,
        conv_stride=strides,
        conv_bias=settings["conv_bias"],
        num_conv_pos_embeddings=settings["conv_pos"],
        num_conv_pos_embedding_groups=settings["conv_pos_groups"],
        mask_time_prob=0.0,
        waveform_eps=1e-5,  # ours, for `Encoder`: fairseq normalises with torch's default
    )


def _convolutions(expression: str) -> list[tuple[int, int, int]]:
    """Parse layers such as `[(512,10,5)] + [(512,3,2)] * 4`, which fairseq gives to `eval`."""
    layers = []
    for term in expression.split("+"):
        listed, _, times = term.partition("*")
        layers += ast.literal_eval(listed.strip()) * int(times or 1)
    return layers


def _plain(value: Any) -> Any:
    """Settings as plain values, from dictionaries, argparse namespaces or OmegaConf nodes."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if not isinstance(value, StandIn):
        return value
    if not isinstance(value.state, dict):  # a member of an enumeration
        return value.arguments[-1] if value.arguments else None
    if type(value).__name__ == "Namespace":
        return _plain(value.state)
    return _plain(value.state.get("_content", value.state.get("_val")))
