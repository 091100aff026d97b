"""Atomic checkpoints that any number of ranks can read.

They are PyTorch's distributed checkpoints with its safetensors storage, as its own is a pickle.
"""

import functools
import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from espnet_speechgpt.artefacts.atomic import sync
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.artefacts.weights import in_groups, local_rows, local_shard
from espnet_speechgpt.training.best import Best
from espnet_speechgpt.training.step import Stepper

FORMAT_VERSION = 3
FOLDER, INDEX = "checkpoints", "checkpoint.json"
FILE_BYTES = 1 << 28  # a rank builds each of its files in memory


def saved_steps(output_dir: Path) -> list[int]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in (output_dir / FOLDER).glob("*"))
    return sorted(int(name[1]) for name in names if name)


class Checkpoints:
    """Saves and restores the trainable weights and the optimisers' states."""

    def __init__(self, stepper: Stepper) -> None:
        model, optimizers, options = stepper.model, stepper.optimizers, stepper.options
        self._output_dir, self._keep = options.output_dir, options.keep_checkpoints
        self._start_dir, self.best = options.continue_from, Best(options)
        self._model, self._optimizers, self._ranks = model, optimizers, stepper.ranks
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._trained = [
            {names[p]: p for group in optimizer.param_groups for p in group["params"]}
            for optimizer in optimizers
        ]

    def weights(self) -> dict[str, torch.Tensor]:
        stored = self._model.state_dict().keys()
        weights = {name: value for name, value in self._model.named_buffers() if name in stored}
        for trained in self._trained:
            weights |= trained
        return {f"model.{name}": value.detach() for name, value in weights.items()}

    def save(self, step: int) -> None:
        tensors = self.weights()
        numbers: dict[str, Any] = {}  # some optimisers count in plain integers
        for optimizer, trained in zip(self._optimizers, self._trained, strict=True):
            for name, parameter in trained.items():
                for kind, value in optimizer.state.get(parameter, {}).items():
                    into = tensors if isinstance(value, torch.Tensor) else numbers
                    into[f"optimizer.{name}.{kind}"] = value
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        groups = in_groups(tensors.items(), FILE_BYTES * self._ranks.size)
        files = {name: number for number, group in enumerate(groups, 1) for name in group}
        partial = self._path(step).with_name(".partial")
        writer = dcp.HuggingFaceStorageWriter(str(partial), files, save_distributed=True)
        try:
            self._together(dcp.save, tensors, self._path(step), storage_writer=writer)
        except OSError:
            if self._ranks.is_first:
                shutil.rmtree(partial, ignore_errors=True)
            raise
        if self._ranks.is_first:
            sizes = {path.name: path.stat().st_size for path in sorted(partial.iterdir())}
            index = {"step": step, "files": sizes, "numbers": numbers}
            write_versioned(partial / INDEX, FORMAT_VERSION, index)
            partial.rename(self._path(step))
            sync(partial.parent)  # the new one is on the disk before an old one goes
            self._prune()
        self._ranks.wait_for_all()

    def load_latest(self) -> int:
        """Restore the latest checkpoint, if there is one. Returns the number of steps done."""
        if self._ranks.is_first:
            self._prune()
        step = self._ranks.gather(max(saved_steps(self._output_dir), default=0))[0]
        if step or not self._start_dir:
            return step and self.load(step)
        if not (step := max(saved_steps(self._start_dir), default=0)):
            raise ValueError(f"continue_from: {self._start_dir} has no checkpoint")
        return self.load(step, self._start_dir)

    def load(self, step: int, folder: Path | None = None) -> int:
        path = self._path(step, folder)
        index = read_versioned(path / INDEX, FORMAT_VERSION, migrations={2: _from_version_2})
        for name, size in index["files"].items():  # torch would leave a lost file's slices unset
            if not (path / name).exists() or (path / name).stat().st_size != size:
                raise ValueError(
                    f"{path / name} is missing or cut short: restore it, or remove {path}"
                )
        reader = dcp.HuggingFaceStorageReader(str(path))
        listed: dict[str, Any] = reader.read_metadata().state_dict_metadata
        meta, tensors = functools.partial(torch.empty, device="meta"), self.weights()
        stored = {key: meta(it.size, dtype=it.properties.dtype) for key, it in listed.items()}
        split = self._split_tables(stored, index["numbers"], path) if index.get("joined") else {}
        stored |= split
        if {name for name in stored if name.startswith("model.")} != set(tensors):
            raise ValueError(f"{path} holds the weights of another model")
        states: dict[str, dict[str, Any]] = {}  # by parameter, then by kind
        for key in sorted((stored.keys() - tensors.keys()) | index["numbers"].keys()):
            name, _, kind = key.removeprefix("optimizer.").rpartition(".")
            if key in stored:
                tensors[key] = _room_for(stored[key], tensors[f"model.{name}"])
            states.setdefault(name, {})[kind] = tensors.get(key, index["numbers"].get(key))
        for key, value in split.items():
            target = tensors.pop(key)
            local_shard(target).copy_(value[local_rows(target)] if value.ndim else value)
        self._together(dcp.load, tensors, path, storage_reader=reader)
        for optimizer, trained in zip(self._optimizers, self._trained, strict=True):
            state = {number: states[name] for number, name in enumerate(trained) if name in states}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return step

    def _split_tables(
        self, stored: dict[str, torch.Tensor], numbers: dict[str, Any], path: Path
    ) -> dict[str, torch.Tensor]:
        """Read an LM's joined tables and their optimiser states, as text and speech parts."""
        lm, parts = getattr(self._model, "lm", None), {}
        for speech, text in lm.joined_names.items() if lm else ():
            old, new = f".lm.llm.{text}", f".lm.{speech}"
            numbers |= {key.replace(old, new): n for key, n in numbers.items() if old in key}
            joined = {k: torch.empty_like(v, device="cpu") for k, v in stored.items() if old in k}
            reader = dcp.HuggingFaceStorageReader(str(path))
            self._together(dcp.load, joined, path, storage_reader=reader)
            for key, value in joined.items():
                halves = value.tensor_split([lm.first_unit]) if value.ndim else (value, value)  # type: ignore[union-attr]
                parts[key], parts[key.replace(old, new)] = halves
        return parts

    def _path(self, step: int, folder: Path | None = None) -> Path:
        return (folder or self._output_dir) / FOLDER / f"step-{step}"

    def _prune(self) -> None:
        partial = self._output_dir / FOLDER / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        for step in saved_steps(self._output_dir)[: -self._keep]:
            if step != self.best.step:
                shutil.rmtree(self._path(step).rename(partial))

    def _together(self, action: Callable, tensors: dict, path: Path, **storage: Any) -> None:
        """Run `dcp.save` or `dcp.load`, so that one rank's failure is an error on every rank."""
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "torch.distributed is disabled")
                action(tensors, no_dist=self._ranks.size == 1, **storage)
        except dcp.CheckpointException as error:
            cause, _ = next(iter(error.failures.values()))
            if isinstance(cause, (MemoryError, torch.OutOfMemoryError)):
                raise cause from None
            raise OSError(f"can't {action.__name__} {path}: {cause}") from None


def _from_version_2(index: dict[str, Any]) -> dict[str, Any]:
    """Mark a version 2 index, whose LM had one table for text and speech."""
    return index | {"joined": True}


def _room_for(stored: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """An empty tensor for an optimiser's state. A moment is sharded as its weight is."""
    if stored.shape == weight.shape:
        return torch.empty_like(weight, dtype=stored.dtype)
    return torch.empty_like(stored, device="cpu")
