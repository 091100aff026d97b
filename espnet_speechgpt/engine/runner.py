"""A SpeechLM on the fastest back end that can run its backbone."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.backends.reference import KVCache, ReferenceCache
from espnet_speechgpt.model.speech_lm import SpeechLM
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.settings import construct
from espnet_speechgpt.zoo.classes import find_class
from espnet_speechgpt.zoo.folder import LmConfig


class ModelRunner:
    """Token ids in, logits out. Without `new_cache`, the back end is the reference one."""

    def __init__(self, lm: SpeechLM, new_cache: Callable[[int], KVCache] | None = None) -> None:
        self.lm, self.template = lm.eval().requires_grad_(False), lm.template
        self.new_cache = new_cache or partial(ReferenceCache, lm.llm.get_decoder())
        self._device = lm.speech_embedding.weight.device

    def embed(self, ids: list[list[int]]) -> list[torch.Tensor]:
        flat = torch.tensor([id for sequence in ids for id in sequence], device=self._device)
        return list(self.lm.embed(flat).split(list(map(len, ids))))

    def run(self, cache: KVCache, ids: list[list[int]]) -> list[torch.Tensor]:
        """Append to each sequence. Returns the hidden states, but perhaps the system prompt's."""
        return cache.extend(self.embed(ids))

    def logits(self, states: torch.Tensor, speech_only: bool = False) -> torch.Tensor:
        """`SpeechLM.logits`, on the CPU."""
        return self.lm.logits(states, speech_only).cpu()


def load_runner(
    folder: Path, config: LmConfig, device: torch.device, precision: str
) -> ModelRunner:
    """Open an LM folder. A class that a user has registered runs on the reference back end."""
    kind = find_class("lm", config.lm)
    if device.type == "cpu" and kind is SpeechLM:
        from espnet_speechgpt.backends import cpu

        if cpu.can_run(architecture := read_config(folder)):
            backbone = cpu.CpuBackbone(folder, architecture, precision)
            backbone.convert(lm := SpeechLM(backbone=str(folder), llm=backbone))
            runner = ModelRunner(lm, backbone.new_cache)
            if system := lm.template.preamble(Task.TEXT_TO_TEXT).ids:
                backbone.cache_prefix(*runner.embed([system]))
            return runner
    if precision == "int8":
        raise ValueError("int8 is for a CPU, and a LLaMA, Mistral, Qwen2 or Qwen3 backbone")
    arguments = {"backbone": str(folder), "dtype": precision}
    return ModelRunner(construct(kind, config.lm_conf, "lm_conf", **arguments).to(device))
