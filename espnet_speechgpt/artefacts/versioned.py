"""JSON files that state the version of the format they describe."""

import json
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.whole import write_text


def check_version(found: object, known: int, source: object) -> None:
    if found != known:
        raise ValueError(
            f"{source} has format version {found}, and this release reads version {known}: "
            "upgrade espnet_speechgpt"
        )


def write_versioned(path: Path, version: int, values: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **values}, indent=2, ensure_ascii=False)
    write_text(path, text + "\n")


def read_versioned(path: Path, version: int, called: str | None = None) -> dict[str, Any]:
    try:
        values = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{called or path} is damaged: {error}") from None
    check_version(values.pop("format_version", None), version, called or path)
    return values
