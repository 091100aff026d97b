"""Settings: YAML files, ESPnet-style overrides, and validation with one-line errors."""

import copy
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml

Precision = Literal["auto", "float32", "bfloat16"]
# `$NAME` is filled in from the environment, so that a config can follow `db.sh`.
DataPath = Annotated[Path, pydantic.AfterValidator(lambda path: Path(os.path.expandvars(path)))]


class Settings(pydantic.BaseModel):
    """A group of settings in which a mistyped name is an error."""

    # Speakers' names are often numbers.
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        return parse_as(cls, values, source)


def parse_as[T](kind: type[T], values: Any, source: object) -> T:
    """Validate `values` as settings or a dataclass. A fault is one line that starts at `source`."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        cause = cause.removeprefix("Value error, ")
        raise ValueError(": ".join(filter(None, [str(source), where, cause]))) from None


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, which YAML 1.1 doesn't."""


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would take for numbers."""


_EXPONENT = re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$")
yaml.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, None, _Loader, _Dumper)


def _parse_yaml(document: str | bytes, source: object) -> Any:
    try:
        return yaml.load(document, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{source}: not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: str | Path) -> dict[str, Any]:
    values = _parse_yaml(Path(path).read_bytes(), path) or {}
    if not isinstance(values, dict):
        raise ValueError(f"{path}: expected `name: value` lines")
    return values


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    text = yaml.dump(values, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
    path.write_text(text, encoding="utf-8")


def with_numbers(values: Any) -> Any:
    """Repair values that a plain YAML loader read, leaving `1e-3` a string."""
    return yaml.load(yaml.safe_dump(values), _Loader)


def construct[T](make: Callable[..., T], conf: dict[str, Any], source: str, **fixed: Any) -> T:
    """Call `make` with a config's keyword arguments, naming any that it doesn't take.

    `fixed` ones come from the data. They win, as `--print_config` lists them with the rest.
    """
    arguments = conf | fixed
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise ValueError(f"{source}: {str(error).split('() ')[-1]}") from None
    return make(**arguments)


def override(values: dict[str, Any], arguments: str) -> dict[str, Any]:
    """Apply options such as `--max_steps 10 --optim_conf lr=1e-3` to a config."""
    values = copy.deepcopy(values)
    words = iter(shlex.split(arguments))
    for option in words:
        name, joined, value = option.partition("=")
        text = value if joined else next(words, None)
        if not name.startswith("--") or text is None:
            raise ValueError(f"expected `--name value` pairs, not {option!r} in {arguments!r}")
        keys = name.removeprefix("--").split(".")
        if nested := re.fullmatch(r"([\w.]+)=(.*)", text):
            keys, text = keys + nested[1].split("."), nested[2]
        _assign(values, keys, _parse_yaml(text, name))
    return values


def _assign(values: dict[str, Any], keys: list[str], value: Any) -> None:
    key, *deeper = keys
    if deeper:
        if not isinstance(values.get(key), dict):
            values[key] = {}
        _assign(values[key], deeper, value)
    elif isinstance(value, dict) and isinstance(values.get(key), dict):
        values[key] |= value
    else:
        values[key] = value


def changed(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (the dotted name, the old value, the new one) of each setting that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changed(old.get(key), new.get(key), f"{name}.{key}".removeprefix("."))
    elif old != new:
        yield name, old, new


def spellings(name: str) -> list[str]:
    """An option's flags: `--top-k` as is usual, and `--top_k` as in ESPnet."""
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))
