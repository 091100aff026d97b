"""A SpeechLM's weights to and from an LM folder, a piece at a time, on any number of ranks."""

import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.atomic import atomic_folder
from espnet_speechgpt.artefacts.pretrained import read_config
from espnet_speechgpt.artefacts.weights import full_tensor, local_rows, local_shard
from espnet_speechgpt.model import lora
from espnet_speechgpt.model.adapter import Adapter
from espnet_speechgpt.model.speech_lm import SPEECH_WEIGHTS, SpeechLM
from espnet_speechgpt.model.weight_files import WeightFiles, write_weights


@torch.no_grad()
def fill(lm: SpeechLM, device: torch.device) -> None:
    """Give a model on `meta` its weights. Each rank reads only its own rows of each."""
    computed = dict(lm.named_buffers())
    lm.to_empty(device=device)
    for name, buffer in lm.named_buffers():
        buffer.copy_(computed[name])
    _read(lm, lm.folder, lora.initial_weights(lm.llm))


def load_trained(lm: SpeechLM, output_dir: Path) -> None:
    """Take the weights that `save` wrote."""
    if lm.has_lora:
        lora.load_adapter(lm.llm, output_dir / "adapter")
    _read(lm, output_dir / "model", {}, backbone=not lm.has_lora)


@torch.no_grad()
def _read(
    lm: SpeechLM, folder: Path, adapter: dict[str, torch.Tensor], backbone: bool = True
) -> None:
    files = WeightFiles(folder)
    for name, weight in lm.speech_parameters().items():
        local_shard(weight).copy_(lm.stored(name, local_rows(weight), folder))
    for name, weight in lm.llm.state_dict().items() if backbone else ():
        rows, stored = local_rows(weight), lora.name_in_base(name)
        if name in adapter:
            local_shard(weight).copy_(adapter[name][rows])
        elif stored in files.names:  # a tied head isn't stored
            local_shard(weight).copy_(files.read(stored, rows))


def save(lm: SpeechLM, output_dir: Path, writes: bool = True) -> None:
    """Write the LM folder `model`. Under LoRA, also write `adapter`, and merge it in.

    Every rank calls this, and one `writes`. That one holds a file's worth at a time.
    """
    base = WeightFiles(lm.folder)
    speech = {name: full_tensor(p.detach()).cpu() for name, p in lm.speech_parameters().items()}
    new_rows = {joined: speech.pop(name) for name, joined in lm.joined_names.items()}
    weights: Iterator[tuple[str, torch.Tensor]]
    if lm.has_lora:
        adapter = lora.adapter_weights(lm.llm)
        if not writes:
            return
        with atomic_folder(output_dir / "adapter") as folder:
            lora.save_adapter(lm.llm, adapter, folder)
        # Into the base as it is on the disk, not as it was rounded for training.
        merge = Adapter(output_dir / "adapter").applied
        weights = ((name, merge(name, base.read(name).float())) for name in base.names)
    else:
        state = lm.llm.state_dict()
        weights = ((name, full_tensor(state[name]).cpu()) for name in base.names)
        if not writes:
            deque(weights, maxlen=0)  # the writer needs our slices
            return
    joined = (
        (name, torch.cat([weight[: lm.first_unit], new_rows[name]]) if name in new_rows else weight)
        for name, weight in weights
    )
    with atomic_folder(output_dir / "model") as folder:
        write_weights(folder, joined, 4 * base.size())
        if speech:
            save_file(speech, folder / SPEECH_WEIGHTS)
        config = read_config(lm.folder)
        config.dtype = torch.float32
        config.save_pretrained(folder)
        shutil.copy(lm.folder / "generation_config.json", folder)
        lm.template.save(folder)
