"""What the `speechgpt` commands' parsers share."""

import argparse
from collections.abc import Callable
from typing import Any


def add_alone(
    commands: Any, name: str, run: Callable, meaning: str, **more: Any
) -> argparse.ArgumentParser:
    """Add a command that opens its own model, if it needs one."""
    parser = commands.add_parser(name, help=meaning, description=meaning, **more)
    parser.set_defaults(run_alone=run)
    return parser


def spellings(name: str) -> list[str]:
    """`--top-k` as is usual, and `--top_k` as in ESPnet."""
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))
