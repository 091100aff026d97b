"""Reading other toolkits' pickles as data. Nothing that a pickle names is imported or called."""

import math
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch._weights_only_unpickler import get_globals_in_pkl

LEGACY_PICKLES = 4  # in torch's format before zips: a magic number, a version, the system, the data


class StandIn:
    """Takes the place of a class or function, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _stand_in_for(name: str) -> type[StandIn]:
    return type(name.rpartition(".")[2], (StandIn,), {})


def _empty_table(*arguments: Any) -> dict[Any, Any]:
    return {}


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a `torch.save` file. Anything but tensors and plain values becomes a `StandIn`."""
    try:
        stand_ins = [
            (_empty_table if name == "collections.defaultdict" else _stand_in_for(name), name)
            for name in _names_in(path)
        ]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            mapped = zipfile.is_zipfile(path)
            return dict(torch.load(path, "cpu", weights_only=True, mmap=mapped))
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        cause = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
        raise ValueError(f"{path} is damaged, or not a PyTorch checkpoint: {cause}") from None


def _names_in(path: Path) -> set[str]:
    if zipfile.is_zipfile(path):
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    with path.open("rb") as file:
        return {name for _ in range(LEGACY_PICKLES) for name in get_globals_in_pkl(file)}


def read_joblib(path: Path) -> dict[str, Any]:
    """The attributes of the object in an uncompressed joblib file."""
    with path.open("rb") as file:
        try:
            return dict(_JoblibReader(file).load().state)
        except Exception as error:  # the same
            raise ValueError(
                f"{path} is damaged, or not an uncompressed joblib file: {error!r}"
            ) from None


class _JoblibReader(pickle._Unpickler):
    """joblib writes an array's bytes into the stream, right after a wrapper that describes it."""

    stack: list[Any]
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._file = file

    def find_class(self, module: str, name: str) -> type[StandIn]:
        return _stand_in_for(name)

    def _build(self) -> None:
        state, built = self.stack.pop(), self.stack[-1]
        built.state = state
        if type(built).__name__ == "NumpyArrayWrapper":
            self.stack[-1] = self._array(state)

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]

    def _array(self, wrapper: dict[str, Any]) -> Any:
        dtype = np.dtype(wrapper["dtype"].arguments[0]).newbyteorder(wrapper["dtype"].state[1])
        if dtype.hasobject:  # such an array is a pickle of its own
            return _JoblibReader(self._file).load()
        if wrapper.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        size = math.prod(wrapper["shape"]) * dtype.itemsize
        if size > os.fstat(self._file.fileno()).st_size - self._file.tell():
            raise EOFError("it is cut short")
        values = np.frombuffer(self._file.read(size), dtype)
        return values.reshape(wrapper["shape"], order=wrapper["order"])
