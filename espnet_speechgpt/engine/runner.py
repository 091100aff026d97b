"""A model's LLM on the fastest back end that can run it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.backends.interface import Backend, KVCache
from espnet_speechgpt.backends.paged import PagedBackend
from espnet_speechgpt.backends.reference import ReferenceBackend
from espnet_speechgpt.devices import pick_dtype, prefers_int8
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.model.architectures import has_static_shapes
from espnet_speechgpt.model.frozen.lm import Backbone, FrozenLM
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.template import Template
from espnet_speechgpt.settings import construct
from espnet_speechgpt.zoo.classes import find_class
from espnet_speechgpt.zoo.folder import LmConfig

if TYPE_CHECKING:
    from espnet_speechgpt.backends.cpu import CpuBackbone

COMPILE_VARIABLE = "SPEECHGPT_COMPILE"


class Runner[M: (SpeechLM, FrozenLM)]:
    """Token ids in, logits out. Unless given, the back end is the reference one."""

    def __init__(self, lm: M, backend: Backend | None = None) -> None:
        self.lm: M = lm.eval().requires_grad_(False)
        self.backend: Backend = backend or ReferenceBackend(lm.llm.get_decoder())
        self.device = lm.llm.get_input_embeddings().weight.device

    def run(
        self,
        caches: list[KVCache],
        ids: list[list[int]],
        added: Sequence[torch.Tensor | None] = (),
    ) -> list[torch.Tensor]:
        """Append to each sequence, with `added` on its last embeddings. Returns hidden states."""
        flat = torch.tensor([id for sequence in ids for id in sequence])
        flat = flat.to(self.device, non_blocking=True)
        embeddings = list(self.lm.embed(flat).split(list(map(len, ids))))
        for rows, more in zip(embeddings, added, strict=False):
            if more is not None:
                rows[len(rows) - len(more) :] += more.to(rows)
        return self.backend.run(embeddings, caches)

    def logits(self, states: torch.Tensor, speech_only: bool = False) -> torch.Tensor:
        return self.lm.logits(states)


class ModelRunner(Runner[SpeechLM]):
    """The paper's way, in which units are tokens too."""

    @property
    def template(self) -> Template:
        return self.lm.template

    def logits(self, states: torch.Tensor, speech_only: bool = False) -> torch.Tensor:
        return self.lm.logits(states, speech_only)


def load_runner(
    folder: Path, config: LmConfig, device: torch.device, precision: str
) -> ModelRunner:
    """Open an LM folder. A class that a user has registered runs on the reference back end."""
    kind = find_class("lm", config.lm)
    # Any CPU gains from reading half the bytes, even if it multiplies in float32.
    if backbone := _on_our_kernels(folder, device, precision, "bfloat16", kind is SpeechLM):
        backbone.convert(lm := SpeechLM(backbone=str(folder), llm=backbone))
        return ModelRunner(lm, backbone)
    arguments = {
        "backbone": str(folder),
        "dtype": str(pick_dtype(precision, device)).removeprefix("torch."),
    }
    if kind is SpeechLM:
        arguments["device"] = str(device)  # each weight goes straight there
    lm = construct(kind, config.lm_conf, "lm_conf", **arguments).to(device)
    return ModelRunner(lm, _on_a_gpu(lm.llm, device) if kind is SpeechLM else None)


def load_frozen_runner(source: Backbone, device: torch.device, precision: str) -> Runner[FrozenLM]:
    auto = "int8" if prefers_int8(device) else "bfloat16"
    if backbone := _on_our_kernels(source.folder, device, precision, auto, adapter=source.adapter):
        backbone.convert(lm := FrozenLM(source, backbone))
        return Runner(lm, backbone)
    llm = source.load(pick_dtype(precision, device), device)
    return Runner(FrozenLM(source, llm), _on_a_gpu(llm, device))


def _on_a_gpu(llm: Any, device: torch.device) -> Backend | None:
    if device.type == "cuda" and has_static_shapes(llm.config):
        return PagedBackend(llm, os.environ.get(COMPILE_VARIABLE) == "true")
    return None


def _on_our_kernels(
    folder: Path,
    device: torch.device,
    precision: str,
    auto: str,
    is_ours: bool = True,
    adapter: Adapter | None = None,
) -> "CpuBackbone | None":
    if device.type == "cpu" and is_ours:
        from espnet_speechgpt.backends import cpu

        if cpu.can_run(architecture := read_config(folder)):
            weights = auto if precision == "auto" else precision
            return cpu.CpuBackbone(folder, architecture, weights, adapter)
    if precision == "int8":
        raise ValueError("int8 is for a LLaMA, Mistral, Qwen2 or Qwen3 backbone")
    return None
