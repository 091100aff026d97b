"""JSON files that state the version of the format they describe."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.atomic import write_text

# For each earlier version, what turns its values into those of the next.
type Migrations = dict[int, Callable[[dict[str, Any]], dict[str, Any]]]


def check_version(stated: object, known: int, source: object) -> None:
    if stated != known:
        raise ValueError(
            f"{source} has format version {stated}, and this release reads version {known}: "
            "upgrade espnet_speechgpt"
        )


def write_versioned(path: Path, version: int, values: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **values}, indent=2, ensure_ascii=False)
    write_text(path, text + "\n")


def read_versioned(
    path: Path, version: int, called: str | None = None, migrations: Migrations | None = None
) -> dict[str, Any]:
    """The file's values, in the form of `version`."""
    try:
        values = dict(json.loads(path.read_bytes()))
        stated = values.pop("format_version", None)
        while migrations and stated in migrations:
            values, stated = migrations[stated](values), stated + 1
    except (ValueError, TypeError) as error:
        raise ValueError(f"{called or path} is damaged: {error}") from None
    check_version(stated, version, called or path)
    return values
