"""What the `speechgpt` commands' parsers share."""

import argparse
from collections.abc import Callable
from typing import Any

from espnet_speechgpt.settings import Settings, spellings


def add_alone(
    commands: Any, name: str, run: Callable, meaning: str, **more: Any
) -> argparse.ArgumentParser:
    """Add a command that opens its own model, if it needs one."""
    parser = commands.add_parser(name, help=meaning, description=meaning, **more)
    parser.set_defaults(run_alone=run)
    return parser


def add_settings(
    parser: argparse.ArgumentParser, kind: type[Settings], defaults: bool = False
) -> None:
    """Add an option for each described field. `given_settings` reads them back."""
    for name, field in kind.model_fields.items():
        if field.description:
            default = f" (default: {field.default})" if defaults else ""
            parser.add_argument(*spellings(name), help=field.description + default, metavar="X")


def given_settings(args: argparse.Namespace, kind: type[Settings]) -> dict[str, Any]:
    return {name: v for name in kind.model_fields if (v := getattr(args, name)) is not None}
