"""The LM on a CPU, through our own kernels: a step is one call that reads each weight once."""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from espnet_speechgpt.kernels import tile
from espnet_speechgpt.kernels.attention import Heads, empty_cache
from espnet_speechgpt.kernels.basics import torchs_threads
from espnet_speechgpt.kernels.matrices import Matrices, empty_matrices, multiply, store
from espnet_speechgpt.kernels.transformer import Layers, forward
from espnet_speechgpt.lm.families import windows_of
from espnet_speechgpt.lm.weight_files import WeightFiles
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import Template

MOST_ROWS = 192  # in one call, so that they stay in the cache and Ctrl-C is heard
log = logging.getLogger(__name__)


@dataclass
class _Stream:
    blocks: np.ndarray
    length: int = 0


class CpuRunner:
    """`precision` is that of the weights. Only float32 keeps its cache in float32."""

    def __init__(self, folder: Path, config: Any, precision: str) -> None:
        self.template, self.max_positions = Template.load(folder), config.max_position_embeddings
        files, table = WeightFiles(folder), "model.embed_tokens.weight"
        self._layers = _read_layers(files, config, precision)
        shape = self.template.vocabulary.size, config.hidden_size
        embeddings = _read(files, table, shape)
        self._embeddings = embeddings.to(
            torch.float32 if precision == "float32" else torch.bfloat16
        )
        self._head = empty_matrices(precision, 1, *shape)
        head = embeddings if config.tie_word_embeddings else _read(files, "lm_head.weight", shape)
        store(self._head, 0, head, None)
        if unused := sorted(files.unread):
            raise ValueError(f"{unused[0]} in {folder} doesn't fit its config and vocabulary")
        if not (kept := forward.stats.cache_path) or not any(Path(kept).glob("*.nbc")):
            log.info("compiling the LM's kernels for this CPU, once")
        self._preamble = self.template.preamble(Task.TEXT_TO_TEXT).ids

    def new_cache(self, streams: int) -> "_Cache":
        return _Cache(self, [self._new_stream() for _ in range(streams)])

    def logits(self, states: torch.Tensor, first: int = 0) -> torch.Tensor:
        panel, skipped = divmod(first, tile.PANEL)
        with torchs_threads():
            logits = multiply(states.contiguous().numpy(), self._head, 0, panel)
        return torch.from_numpy(logits[:, skipped : skipped + len(self._embeddings) - first])

    def read(self, ids: list[list[int]], streams: list[_Stream]) -> list[torch.Tensor]:
        known = len(self._preamble)
        for number, (new, stream) in enumerate(zip(ids, streams, strict=True)):
            if not stream.length and 0 < known < len(new) and new[:known] == self._preamble:
                stream.blocks, stream.length = self._after_preamble.blocks.copy(), known
                ids = [*ids[:number], new[known:], *ids[number + 1 :]]
        return self._read(ids, streams)

    @cached_property
    def _after_preamble(self) -> _Stream:
        stream = self._new_stream()
        self._read([self._preamble], [stream])
        return stream

    def _new_stream(self) -> _Stream:
        return _Stream(empty_cache(self._layers.heads, 0))

    def _read(self, ids: list[list[int]], streams: list[_Stream]) -> list[torch.Tensor]:
        rows = []
        for new, stream in zip(ids, streams, strict=True):
            start, stream.length = stream.length, stream.length + len(new)
            if stream.length > len(stream.blocks) * tile.PANEL:
                grown = empty_cache(self._layers.heads, 2 * stream.length)
                grown[: len(stream.blocks)], stream.blocks = stream.blocks, grown
            address = stream.blocks.ctypes.data
            rows += [(id, address, position) for position, id in enumerate(new, start)]
        states = []
        for part in batched(rows, MOST_ROWS):
            tokens, caches, positions = np.array(list(zip(*part, strict=True)))
            x = self._embeddings[torch.from_numpy(tokens)].float().numpy()
            with torchs_threads():
                states.append(forward(x, self._layers, caches, positions))
        return list(torch.from_numpy(np.concatenate(states)).split(list(map(len, ids))))


class _Cache:
    def __init__(self, runner: CpuRunner, streams: list[_Stream]) -> None:
        self._runner, self._streams = runner, streams

    def read(self, ids: list[list[int]]) -> list[torch.Tensor]:
        return self._runner.read(ids, self._streams)

    def keep(self, streams: list[int]) -> None:
        kept, seen = [], set()
        for number in streams:
            old = self._streams[number]
            kept.append(_Stream(old.blocks.copy(), old.length) if number in seen else old)
            seen.add(number)
        self._streams = kept

    def crop(self, length: int) -> None:
        self._streams[0].length = length


def can_run(config: Any) -> bool:
    sizes = config.hidden_size, config.intermediate_size
    return config.hidden_act == "silu" and not any(size % 2 for size in sizes)


def _read(files: WeightFiles, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """The kernels trust the config's sizes, so every weight is held to them."""
    if (weight := files.read(name)).shape != shape:
        raise ValueError(f"{name} in {files.folder} doesn't fit its config and vocabulary")
    return weight


def _read_layers(files: WeightFiles, config: Any, precision: str) -> Layers:
    count, width, inner = config.num_hidden_layers, config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads, config.num_key_value_heads
    head = getattr(config, "head_dim", None) or width // queries
    if queries % keys or head % 2:
        raise ValueError(f"{files.folder} has attention heads that can't be grouped or rotated")
    stems, stored = [f"model.layers.{layer}." for layer in range(count)], set(files)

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
        found = [_read(files, f"{name}.weight", (size,)).float().numpy() for name in names]
        return np.array(found, np.float32).reshape(-1, size)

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
        np.array([window or 2**31 for window in windows_of(config)]),
        frequencies.float().numpy(),
        float(rotary_scale),
    )


def _rotary(config: Any, head: int) -> tuple[torch.Tensor, float]:
    if (kind := config.rope_parameters["rope_type"]) == "default":
        return 1 / config.rope_parameters["rope_theta"] ** (torch.arange(0, head, 2) / head), 1
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies, scale = ROPE_INIT_FUNCTIONS[kind](config)
    if len(frequencies) != head // 2:
        raise ValueError("a rotary embedding of only a part of each head is not supported")
    return frequencies, scale
