"""A LLaMA-like backbone on a CPU, through our kernels: one call a step reads each weight once."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from espnet_speechgpt.backends.kernels import tile
from espnet_speechgpt.backends.kernels.attention import Heads, empty_cache
from espnet_speechgpt.backends.kernels.basics import torch_threads
from espnet_speechgpt.backends.kernels.matrices import Matrices, empty_matrices, multiply, store
from espnet_speechgpt.backends.kernels.transformer import Layers, forward
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.model.weight_files import WeightFiles

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")  # test_fast_paths.py checks each
log = logging.getLogger(__name__)


def can_run(config: Any) -> bool:
    return (
        config.model_type in ARCHITECTURES
        and config.hidden_act == "silu"
        and config.hidden_size % 2 == config.intermediate_size % 2 == 0
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    )


@dataclass
class _Cache:
    blocks: np.ndarray
    length: int = 0

    @property
    def nbytes(self) -> int:
        return self.blocks.nbytes

    def copy(self, length: int) -> "_Cache":
        return _Cache(self.blocks[: length // tile.PANEL + 1].copy(), length)

    def crop(self, length: int) -> None:
        self.length = length


class CpuBackbone(nn.Module):
    """Stands in for the transformers model, with its tables under the same names.

    `precision` is that of the weights. Only float32 keeps its cache in float32.
    """

    max_rows = 192  # so that they stay in the processor's cache, and Ctrl-C is heard
    cheap_rows = 4  # up to here, a step waits for the memory

    def __init__(
        self, folder: Path, config: Any, precision: str, adapter: Adapter | None = None
    ) -> None:
        super().__init__()
        files, shape = WeightFiles(folder, adapter), (config.vocab_size, config.hidden_size)
        self._layers, self._precision = _read_layers(files, config, precision), precision
        table = nn.Embedding.from_pretrained(_read(files, "model.embed_tokens.weight", shape))
        self.model = nn.ModuleDict({"embed_tokens": table})
        self.lm_head = nn.Linear(1, 1, bias=False, device="meta")
        self.lm_head.weight = table.weight  # type: ignore[assignment]
        if not config.tie_word_embeddings:
            self.lm_head.weight = nn.Parameter(_read(files, "lm_head.weight", shape))
        # Some checkpoints also store a tied head, or the rotary frequencies.
        if unused := sorted(
            n for n in files.unread if not n.endswith(("lm_head.weight", "inv_freq"))
        ):
            raise ValueError(f"{unused[0]} in {folder} doesn't fit its config and vocabulary")
        if not (kept := forward.stats.cache_path) or not any(Path(kept).glob("*.nbc")):
            log.info("compiling the LM's kernels for this CPU, once")

    def get_input_embeddings(self) -> nn.Module:
        return self.model["embed_tokens"]

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def convert(self, model: nn.Module) -> None:
        """Bring the linear layers and embeddings of `model` to our kernels and precision."""
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Linear):
                    setattr(parent, name, _Linear(child, self._precision))
        model.to(torch.float32 if self._precision == "float32" else torch.bfloat16)

    def new_cache(self) -> _Cache:
        return _Cache(empty_cache(self._layers.heads, 0))

    def run(self, embeddings: list[torch.Tensor], caches: list[_Cache]) -> list[torch.Tensor]:
        places = []
        for new, cache in zip(embeddings, caches, strict=True):
            start, cache.length = cache.length, cache.length + len(new)
            if cache.length > len(cache.blocks) * tile.PANEL:
                grown = empty_cache(self._layers.heads, cache.length * 5 // 4)
                grown[: len(cache.blocks)], cache.blocks = cache.blocks, grown
            address = cache.blocks.ctypes.data
            places += [(address, position) for position in range(start, cache.length)]
        x, (addresses, positions) = torch.cat(embeddings).float().numpy(), np.array(places).T.copy()
        for start in range(0, len(x), self.max_rows):
            rows = slice(start, start + self.max_rows)
            with torch_threads():
                x[rows] = forward(x[rows], self._layers, addresses[rows], positions[rows])
        return list(torch.from_numpy(x).split(list(map(len, embeddings))))


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear, precision: str) -> None:
        super().__init__()
        self._outputs = len(linear.weight)
        self._matrices = empty_matrices(precision, 1, *linear.weight.shape)
        store(self._matrices, 0, linear.weight.detach(), linear.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(rows, inputs) -> (rows, outputs)."""
        with torch_threads():
            product = multiply(x.contiguous().numpy(), self._matrices, 0)
        return torch.from_numpy(product[:, : self._outputs])


def _read(files: WeightFiles, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Read a weight, and refuse any other shape: the kernels trust the config's sizes."""
    if (weight := files.read(name)).shape != shape:
        raise ValueError(f"{name} in {files.folder} doesn't fit its config and vocabulary")
    return weight


def _read_layers(files: WeightFiles, config: Any, precision: str) -> Layers:
    count, width, inner = config.num_hidden_layers, config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads, config.num_key_value_heads
    head = getattr(config, "head_dim", None) or width // queries
    if queries % keys or head % 2:
        raise ValueError(f"{files.folder} has attention heads that can't be grouped or rotated")
    stems, stored = [f"model.layers.{layer}." for layer in range(count)], files.names

    def fused(inputs: int, **outputs: int) -> Matrices:
        matrices = empty_matrices(precision, count, sum(outputs.values()), inputs)
        for layer, stem in enumerate(stems):
            weights, biases = [], []
            for name, size in outputs.items():
                part = f"{stem}{'self_attn' if len(name) == 1 else 'mlp'}.{name}_proj"
                weights.append(_read(files, f"{part}.weight", (size, inputs)))
                if f"{part}.bias" in stored:
                    biases.append(_read(files, f"{part}.bias", (size,)))
            store(matrices, layer, torch.cat(weights), torch.cat(biases) if biases else None)
        return matrices

    def norms(names: list[str], size: int) -> np.ndarray:
        weights = [_read(files, f"{name}.weight", (size,)).float().numpy() for name in names]
        return np.array(weights, np.float32).reshape(-1, size)

    around = [f"{stem}{name}_layernorm" for stem in stems for name in ("input", "post_attention")]
    inside = [f"{s}self_attn.{n}_norm" for s in stems for n in "qk" if config.model_type == "qwen3"]
    frequencies, rotary_scale = _rotary(config, head)
    return Layers(
        Heads(
            count, queries, keys, head, tile.FLOAT32 if precision == "float32" else tile.BFLOAT16
        ),
        fused(width, q=queries * head, k=keys * head, v=keys * head),
        fused(queries * head, o=width),
        fused(width, gate=inner, up=inner),
        fused(inner, down=width),
        inner,
        norms([*around, "model.norm"], width),
        norms(inside, head).reshape(count, len(inside) // count, head),
        float(config.rms_norm_eps),
        np.array(_windows(config)),
        frequencies.float().numpy(),
        float(rotary_scale),
    )


def _windows(config: Any) -> list[int]:
    """For each layer, how many positions a token sees, itself included."""
    window = None if config.model_type == "llama" else config.sliding_window
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [window if window and kind == "sliding_attention" else 2**31 for kind in kinds]


def _rotary(config: Any, head: int) -> tuple[torch.Tensor, float]:
    if (kind := config.rope_parameters["rope_type"]) == "default":
        return 1 / config.rope_parameters["rope_theta"] ** (torch.arange(0, head, 2) / head), 1
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    return ROPE_INIT_FUNCTIONS[kind](config)
