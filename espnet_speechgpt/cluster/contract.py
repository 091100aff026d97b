"""The command line that every Kaldi-style launcher takes."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

USAGE = "[--gpu N] [--mem M] [--num-threads N] [--max-jobs-run N] [JOB=a:b] LOG command..."
_ARRAY = re.compile(r"([A-Za-z_]\w*)=(\d+(:\d+)?(,\d+(:\d+)?)*)")
_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


@dataclass(frozen=True)
class Request:
    options: dict[str, str]  # such as `num_threads`
    queue_words: list[str]  # short options, which belong to the queue's own command
    name: str | None  # what an array's index replaces
    indices: list[int]  # a lone job has the index 0
    log_pattern: str
    words: list[str]

    @classmethod
    def parse(cls, argv: list[str]) -> Self:
        """Parse a launcher's arguments. Beyond `JOB=a:b`, it takes lists such as `JOB=2,5:7`."""
        options, queue_words, name, indices = {}, [], None, [0]
        words = list(argv)
        while len(words) > 2:
            if words[0].startswith("--"):
                option, joined, value = words.pop(0).removeprefix("--").partition("=")
                options[option.replace("-", "_")] = value if joined else words.pop(0)
            elif words[0].startswith("-"):
                queue_words += [words.pop(0), words.pop(0)]
            elif not name and (array := _ARRAY.fullmatch(words[0])):
                name, indices = array[1], _indices(array[2])
                del words[0]
            else:
                break
        if len(words) < 2 or words[0].startswith("-") or _ARRAY.fullmatch(words[0]):
            raise ValueError(f"a launcher takes {USAGE}")
        if name and len(indices) > 1 and name not in words[0]:
            raise ValueError(f"the jobs would share the log {words[0]}: put {name} in its name")
        return cls(options, queue_words, name, indices, words[0], words[1:])

    def number(self, option: str, default: int) -> int:
        value = self.options.get(option, str(default))
        if not value.isdecimal() or int(value) < 1:
            raise ValueError(f"--{option} must be 1 or more, not {value!r}")
        return int(value)

    def log(self, index: int) -> Path:
        return Path(self._fill(self.log_pattern, index))

    def command(self, index: int) -> str:
        """One job's bash command. Pipes and redirections act, and other words are quoted."""
        words = (self._fill(word, index) for word in self.words)
        return " ".join(word if word in _OPERATORS else shlex.quote(word) for word in words)

    def _fill(self, word: str, index: int) -> str:
        return word.replace(self.name, str(index)) if self.name else word


def _indices(text: str) -> list[int]:
    indices: set[int] = set()
    for part in text.split(","):
        first, _, last = part.partition(":")
        if not 1 <= int(first) <= int(last or first):
            raise ValueError(f"the range {part} must start at 1 or more, and not be empty")
        indices.update(range(int(first), int(last or first) + 1))
    return sorted(indices)


def ranges(indices: list[int], to: str) -> str:
    """[2, 5, 6, 7] -> `2,5:7`, with `to` in place of the colon."""
    present = set(indices)
    firsts, lasts = ([n for n in indices if n + step not in present] for step in (-1, 1))
    return ",".join(str(a) if a == b else f"{a}{to}{b}" for a, b in zip(firsts, lasts, strict=True))
