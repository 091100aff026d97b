"""Dialogue sets: JSON Lines of `{"messages": [{"role": "user", "content": "..."}, ...]}`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from espnet_speechgpt.corpus.text import read_lines


class Exchange(NamedTuple):
    question: str
    answer: str


def read_dialogues(path: Path) -> Iterator[list[Exchange]]:
    for number, line in read_lines(path):
        try:
            yield _exchanges(json.loads(line))
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{path}:{number}: expected one whole JSON record on each line ({error.msg})"
            ) from None
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None


def _exchanges(record: Any) -> list[Exchange]:
    messages = record.get("messages") if isinstance(record, dict) else None
    if not messages or not isinstance(messages, list):
        raise ValueError('expected an object with a list of "messages"')
    texts = []
    for index, message in enumerate(messages):
        role = ("user", "assistant")[index % 2]
        if not isinstance(message, dict) or str(message.get("role")).strip().lower() != role:
            raise ValueError(
                f'message {index + 1} must have the role "{role}": the user and the assistant '
                "take turns, and the template holds the system prompt"
            )
        content = message.get("content")
        if not isinstance(content, str) or not content.strip():
            raise ValueError(f'message {index + 1} has no text as its "content"')
        content.encode()  # half of a surrogate pair is valid JSON, but not text
        texts.append(content.strip())
    if len(texts) % 2:
        raise ValueError("the last message has no answer")
    return list(map(Exchange, texts[::2], texts[1::2]))
