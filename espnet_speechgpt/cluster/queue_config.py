"""Kaldi's queue configs, which turn a launcher's options into those of the queue's command.

command sbatch --export=ALL
option mem=* --mem-per-cpu $0    # $0 is the value
option mem=0                     # one value's own line wins over `*`
default gpu=0                    # as if the option had been given
"""

import os
import re
import shlex
from pathlib import Path

_LINE = re.compile(r"(?:command\s+(.+)|(option|default)\s+([\w-]+)\s*=\s*(\S+)\s*(.*))")


def queue_command(path: Path, options: dict[str, str]) -> list[str]:
    command: list[str] = []
    rules: dict[tuple[str, str], list[str]] = {}
    defaults: dict[str, str] = {}
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8") from None
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        try:
            if not (match := _LINE.fullmatch(line)):
                raise ValueError("expected `command`, `option NAME=VALUE` or `default NAME=VALUE`")
            own_command, kind, name, value, words = match.groups()
            if own_command:
                command = _words(own_command)
            elif kind == "option":
                rules[name.replace("-", "_"), value] = _words(words)
            else:
                defaults[name.replace("-", "_")] = value
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    if not command:
        raise ValueError(f"{path} has no `command` line")
    for name, value in (defaults | options).items():
        rule = rules.get((name, value), rules.get((name, "*")))
        if rule is None:
            raise ValueError(f"{path} has no line `option {name}=*` or `option {name}={value}`")
        command += [word.replace("$0", value) for word in rule]
    return command


def _words(text: str) -> list[str]:
    return [os.path.expandvars(word) for word in shlex.split(text)]
