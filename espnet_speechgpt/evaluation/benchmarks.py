"""Sets that aren't data directories: spoken questions, pairs of recordings, and plain text."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from espnet_speechgpt.corpus.layouts.files import Files
from espnet_speechgpt.corpus.lists import read_columns
from espnet_speechgpt.corpus.numbers import base_language
from espnet_speechgpt.corpus.text import read_lines
from espnet_speechgpt.instruct.dialogues import read_dialogues

type Kind = Literal["questions", "pairs", "text"]

# Each role's column names. The first ones are those of Llama Questions.
_COLUMNS = {
    "questions": {
        "question": "Questions question",
        "answer": "Answer answers",
        "audio": "WavFilename audio wav path file filename",
    },
    "pairs": {"right": "right correct positive", "wrong": "wrong incorrect negative"},
}
_AUDIO = ("audio", "right", "wrong")


class Item(NamedTuple):
    id: str
    texts: dict[str, str]  # by role
    recordings: dict[str, Path]
    answers: Sequence[str] = ()  # any of which is right, as a whole


def packaged_questions(language: str | None) -> Path | None:
    """The package's model-written questions in this language, if it has any."""
    path = Path(__file__).with_name("questions") / f"{base_language(language)}.tsv"
    return path if path.exists() else None


def read_items(kind: Kind, path: Path) -> list[Item]:
    if kind == "text":
        items = [Item(str(number), {"text": line}, {}) for number, line in read_lines(path)]
    elif path.suffix == ".jsonl":  # a dialogue set's opening questions, with their whole answers
        answers = defaultdict[str, dict[str, None]](dict)
        for (question, answer), *_ in read_dialogues(path, skip_bad=True):
            answers[question][answer] = None
        items = [
            Item(str(n), {"question": q}, {}, list(a))
            for n, (q, a) in enumerate(answers.items(), 1)
        ]
    else:
        files, rows = (
            Files(path.parent),
            read_columns(path, _COLUMNS[kind], optional=["answer", "audio"]),
        )
        items = [_item(row, number, path, files) for number, row in rows]
    if not items:
        raise ValueError(f"{path} has nothing to score")
    return items


def _item(row: dict[str, str], number: int, path: Path, files: Files) -> Item:
    recordings = {}
    for role in filter(row.__contains__, _AUDIO):
        if not (located := files.find(row[role], path.parent)):
            raise ValueError(f"{path}:{number}: can't find the recording {row[role]}")
        recordings[role] = Path(located)
    return Item(" / ".join(row[role] for role in recordings) or str(number), row, recordings)
