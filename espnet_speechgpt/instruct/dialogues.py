"""Dialogue sets, as JSON Lines or one JSON array. A record's keys say which format it is in.

messages         OpenAI's: a list of {role, content}
conversations    ShareGPT: a list of {from, value}
instruction      Alpaca, with `input` and `output`; Dolly, with `context` and `response`
plain_text       moss-002 and SpeechInstruct: `[Human]: ...<eoh> [MOSS]: ...<eoa>`, repeated
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, cycle
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.prompt.conversation import Exchange

SHOWN_FAULTS = 5
_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bard", "bing", "model"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
}
_MARKED_TURN = re.compile(
    r"\s*\[Human\]:(?>(.*?)<eoh>)[.\s]*\[(?:MOSS|SpeechGPT)\]:(.*?)<eo[as]>[.\s]*", re.DOTALL
)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
log = logging.getLogger(__name__)


type Dialogue = list[Exchange]


def read_dialogues(path: Path, skip_bad: bool = False) -> Iterator[Dialogue]:
    return parse_each(path, read_records(path), _text_dialogue, skip_bad)


def instruction_and_input(question: str) -> tuple[str, str]:
    """Split at the first blank line, where Alpaca's `input` and Dolly's `context` are joined on."""
    instruction, *given = _BLANK_LINE.split(question, maxsplit=1)
    return instruction.strip(), "".join(given).strip()


def as_record(dialogue: Dialogue) -> dict[str, Any]:
    """The dialogue in the `messages` format."""
    messages = zip(cycle(["user", "assistant"]), chain(*dialogue))
    return {"messages": [{"role": role, "content": text} for role, text in messages]}


def parse_each[T](
    path: Path, records: Iterable[tuple[int, Any]], parse: Callable[[Any], T], skip_bad: bool
) -> Iterator[T]:
    skipped = 0
    for number, record in records:
        try:
            yield parse(record)
        except ValueError as error:
            if not skip_bad:
                raise ValueError(f"{path}:{number}: {error}") from None
            if (skipped := skipped + 1) <= SHOWN_FAULTS:
                log.warning("%s:%d: %s", path, number, error)
    if skipped:
        log.warning("%s: skipped %d bad records", path, skipped)


def _text_dialogue(record: Any) -> Dialogue:
    dialogue = exchanges(record)
    if "plain_text" in record and "<sosp>" in str(record["plain_text"]):
        raise ValueError("this record holds units: list its file under speech_data")
    return dialogue


def exchanges(record: Any) -> Dialogue:
    fields = record if isinstance(record, dict) else {}
    if listed := fields.get("messages") or fields.get("conversations"):
        texts = _from_messages(listed)
    elif "instruction" in fields:
        texts = _from_instruction(fields)
    elif isinstance(fields.get("plain_text"), str):
        texts = _from_marked(fields["plain_text"])
    else:
        raise ValueError(
            'expected an object with a list of "messages" or "conversations", '
            'an "instruction" or a "plain_text"'
        )
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"message {number} has no text")
        text.encode()  # half of a surrogate pair is valid JSON, but not text
    if not texts or len(texts) % 2:
        raise ValueError("the last message has no answer")
    stripped = [text.strip() for text in texts]
    return list(map(Exchange, stripped[::2], stripped[1::2]))


def _from_messages(messages: Any) -> list[Any]:
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise ValueError("the messages must be a list of objects")
    texts: list[Any] = []
    for number, message in enumerate(messages, 1):
        role = _ROLES.get(str(message.get("role", message.get("from"))).strip().lower())
        if role == "system" and not texts:  # the template holds the model's one system prompt
            continue
        if role != (wanted := ("user", "assistant")[len(texts) % 2]):
            raise ValueError(f'message {number} must have the role "{wanted}": the two take turns')
        texts.append(_text_of(message.get("content", message.get("value"))))
    return texts


def _text_of(content: Any) -> Any:
    """OpenAI's content may be a list of parts, and a spreadsheet makes an answer a number."""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        return "\n".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else None
    return str(content) if type(content) in (int, float) else content


def _from_instruction(fields: dict[str, Any]) -> list[Any]:
    parts = [_text_of(fields.get(name)) or "" for name in ("instruction", "input", "context")]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("the instruction, input and context must be text")
    question = "\n\n".join(filter(None, map(str.strip, parts)))
    return [question, _text_of(fields.get("output", fields.get("response")))]


def _from_marked(text: str) -> list[str]:
    texts: list[str] = []
    position = 0
    while position < len(text):
        if not (turn := _MARKED_TURN.match(text, position)):
            raise ValueError(
                f"turn {len(texts) // 2 + 1} is not `[Human]: ...<eoh> [MOSS]: ...<eoa>`, "
                "or the same with [SpeechGPT]"
            )
        texts += turn.groups()
        position = turn.end()
    return texts
