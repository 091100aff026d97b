"""The token store: rows of equal length, each packed with whole samples, read by memory map."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from espnet_speechgpt.artefacts.fingerprint import LENGTH
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import Role, Run, Template

FORMAT_VERSION = 1
TOKEN = np.dtype([("id", "<u4"), ("role", "u1"), ("task", "u1")])
TASKS = list(Task)
PADDING = 255  # in place of a task


def to_tokens(runs: list[Run]) -> np.ndarray:
    """One sample as an array of `TOKEN`. Its first token has no context, so it isn't scored."""
    lengths = [len(run.ids) for run in runs]
    tokens = np.zeros(sum(lengths), TOKEN)
    tokens["id"] = [id for run in runs for id in run.ids]
    tokens["role"] = np.repeat([int(run.role) for run in runs], lengths)
    tokens["task"] = np.repeat([TASKS.index(run.task) for run in runs], lengths)
    tokens["role"][0] = Role.START
    return tokens


def pack(samples: list[np.ndarray], length: int) -> np.ndarray:
    """Fill each row with the longest samples that still fit. Returns (rows, length)."""
    waiting: dict[int, list[np.ndarray]] = {}
    for sample in samples:
        assert len(sample) <= length
        waiting.setdefault(len(sample), []).append(sample)
    rows = []
    while waiting:
        row, used = np.zeros(length, TOKEN), 0
        row["task"] = PADDING
        while size := max((size for size in waiting if size <= length - used), default=0):
            row[used : used + size] = waiting[size].pop()
            used += size
            if not waiting[size]:
                del waiting[size]
        rows.append(row)
    return np.array(rows, TOKEN).reshape(-1, length)


def write_store(
    folder: Path, blocks: Iterable[np.ndarray], length: int, template: Template
) -> "TokenStore":
    folder.mkdir(parents=True, exist_ok=True)
    digest, tokens = hashlib.sha256(), np.zeros(PADDING + 1, np.int64)
    with (folder / "tokens.bin").open("wb") as file:
        for rows in blocks:
            file.write(rows.tobytes())
            digest.update(rows.tobytes())
            tokens += np.bincount(rows["task"].ravel(), minlength=len(tokens))
    info = {
        "length": length,
        "rows": int(tokens.sum()) // length,
        "tokens": {task: int(tokens[n]) for n, task in enumerate(TASKS) if tokens[n]},
        "fingerprint": digest.hexdigest()[:LENGTH],
        "vocabulary": template.vocabulary.fingerprint,
    }
    write_versioned(folder / "tokens.json", FORMAT_VERSION, info)
    return TokenStore(folder)


class TokenStore:
    def __init__(self, folder: Path) -> None:
        info = read_versioned(folder / "tokens.json", FORMAT_VERSION)
        self.tokens: dict[str, int] = info["tokens"]  # by task
        self.fingerprint: str = info["fingerprint"]
        self.vocabulary: str = info["vocabulary"]  # its fingerprint
        shape = info["rows"], info["length"]
        self.rows = (  # an empty file can't be mapped
            np.memmap(folder / "tokens.bin", TOKEN, "r", shape=shape)
            if info["rows"]
            else np.zeros(shape, TOKEN)
        )

    def samples(self) -> Iterator[np.ndarray]:
        for row in self.rows:
            used = row[row["task"] != PADDING]
            yield from np.split(used, np.flatnonzero(used["role"] & Role.START)[1:])
