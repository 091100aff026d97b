"""Dialogue sets, as JSON, JSON Lines, CSV or Parquet. A record's keys say which format it is in.

messages         OpenAI's: a list of {role, content}
conversations    ShareGPT: a list of {from, value}
instruction      Alpaca, with `input`, `output` and `history`; Dolly, with `context` and `response`
prompt           with a `completion`, each a text or messages; or `question` and `answer`
plain_text       moss-002 and SpeechInstruct: `[Human]: ...<eoh> [MOSS]: ...<eoa>`, repeated
"""

import logging
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.columns import is_ignored
from espnet_speechgpt.corpus.lists import cell_text, sheet_records
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import suffix_of
from espnet_speechgpt.prompt.conversation import Exchange

SHOWN_FAULTS = 5
_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bard", "bing", "model"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
}
_TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")
_MESSAGES = ("messages", "conversations", "conversation", "dialogue")
_CONTENTS = ("content", "value", "text")
_SYSTEM = ("system", "system_prompt", "system_message")
_QUESTIONS = ("instruction", "prompt", "question", "query", "user", "input")  # joined in this order
_ANSWERS = ("output", "response", "completion", "answer", "assistant")
_APPROVALS = ("weight", "train", "loss", "label", "kto_tag", "correct", "is_correct")
# Facts about a record's origin, a model's reasoning, and a release's own system prompt.
_HARMLESS = re.compile(
    r"(.*_)?(id|idx|index)|name|source|dataset|category|topic|task|domain|lang(uage)?|licen[cs]e|"
    r"model|url|title|author|date|timestamp|created_at|meta(data)?|notes?|num_turns|markdown|"
    r"reasoning(_content)?|thinking|prefix|meta_instruction|unnamed: \d+|"
)
_THOUGHTS = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_MARKED_TURN = re.compile(
    r"\s*\[Human\]:(?>(.*?)<eoh>)[.\s]*\[(?:MOSS|SpeechGPT)\]:(.*?)<eo[as]>[.\s]*", re.DOTALL
)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
log = logging.getLogger(__name__)


class Dialogue(list[Exchange]):
    """Questions with their answers, under any system message of its own."""

    def __init__(self, turns: Iterable[Exchange] = (), system: str | None = None) -> None:
        super().__init__(turns)
        self.system = system


def read_dialogues(
    path: Path, skip_bad: bool = False, ignored: Sequence[str] = ()
) -> Iterator[Dialogue]:
    return parse_each(path, _records(path), partial(_text_dialogue, ignored=ignored), skip_bad)


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    return sheet_records(path) if suffix_of(path) in (".csv", ".tsv") else read_records(path)


def holds_dialogues(path: Path) -> bool:
    """Whether a file's first record is a dialogue, and no row of a list of recordings."""
    with suppress(ValueError, OSError, EOFError):
        _, record = next(_records(path), (0, None))
        keys = {key.lower() for key in record} if isinstance(record, dict) else set()
        has_turns = keys & {*_MESSAGES, "plain_text"}
        return bool(has_turns or (keys & {*_QUESTIONS} and keys & {*_ANSWERS}))
    return False


def instruction_and_input(question: str) -> tuple[str, str]:
    """Split at the first blank line, where Alpaca's `input` and Dolly's `context` are joined on."""
    instruction, *given = _BLANK_LINE.split(question, maxsplit=1)
    return instruction.strip(), "".join(given).strip()


def as_record(dialogue: Sequence[Exchange]) -> dict[str, Any]:
    """The dialogue in the `messages` format."""
    messages = [("system", system)] if (system := getattr(dialogue, "system", None)) else []
    messages += zip(cycle(["user", "assistant"]), chain(*dialogue))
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
                advice = "--skip-bad-records leaves such records out"
                raise ValueError(f"{path}:{number}: {error} ({advice})") from None
            if (skipped := skipped + 1) <= SHOWN_FAULTS:
                log.warning("%s:%d: %s", path, number, error)
    if skipped:
        log.warning("%s: skipped %d bad records", path, skipped)


def _text_dialogue(record: Any, ignored: Sequence[str]) -> Dialogue:
    if isinstance(record, dict):
        record = {key: value for key, value in record.items() if not is_ignored(key, ignored)}
    dialogue = exchanges(record)
    if "plain_text" in record and "<sosp>" in str(record["plain_text"]):
        raise ValueError("this record holds units: list its file under speech_data")
    return dialogue


def exchanges(record: Any) -> Dialogue:
    given = record if isinstance(record, dict) else {"messages": record}
    # Each is taken out as it is read, so that what is left can be named.
    fields = {key.strip().lower(): value for key, value in given.items() if cell_text(value)}
    _refuse_what_is_not_text(fields)
    system = [_text_of(fields.pop(key)) for key in _SYSTEM if key in fields]
    if key := next((key for key in _MESSAGES if isinstance(fields.get(key), list)), None):
        texts = _from_messages(fields.pop(key), system)
        if "prompt" in fields and fields["prompt"] in texts:  # a copy, as in UltraChat
            del fields["prompt"]
    elif isinstance(fields.get("prompt"), list):
        texts = _from_messages([*fields.pop("prompt"), *fields.pop("completion", [])], system)
    elif isinstance(fields.get("plain_text"), str):
        texts = _from_marked(fields.pop("plain_text"))
    elif fields.keys() & _QUESTIONS:
        texts = _from_instruction(fields)
    else:
        raise ValueError(
            'expected an object with a list of "messages" or "conversations", '
            'an "instruction", a "prompt", a "question" or a "plain_text"'
        )
    texts[1::2] = [_THOUGHTS.sub("", t) if isinstance(t, str) else t for t in texts[1::2]]
    for number, text in enumerate([*texts, *system], 1):
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"message {number} has no text")
        text.encode()  # half of a surrogate pair is valid JSON, but not text
    if not texts or len(texts) % 2:
        raise ValueError("the last message has no answer")
    _refuse_unknown(fields)
    stripped = [text.strip() for text in texts]
    turns = map(Exchange, stripped[::2], stripped[1::2])
    return Dialogue(turns, "\n\n".join(map(str.strip, system)) or None)


def _refuse_what_is_not_text(fields: dict[str, Any]) -> None:
    for key in (key for key, value in fields.items() if value not in ([], {}, "[]", None, "")):
        if re.fullmatch("(audio|image|video)s?(_(path|url|filepath))?", key):
            raise ValueError(f"this record names {key}, and dialogues are text")
        if re.fullmatch("tools|tool_calls?|function_call|functions", key):
            raise ValueError("tool calls are not supported")
    if any(str(fields.get(key)).lower() in ("0", "0.0", "false") for key in _APPROVALS):
        raise ValueError("an answer is marked as one not to train on")


def _refuse_unknown(fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        is_empty = value in ([], {}) or not cell_text(value)
        if not (is_empty or key in _APPROVALS or _HARMLESS.fullmatch(key)):
            raise ValueError(
                f"what is {key!r}? If it doesn't matter, add --ignore {shlex.quote(key)}"
            )


def _from_messages(messages: list[Any], system: list[Any]) -> list[Any]:
    """The texts of user and assistant in turn. Those of the system are added to `system`."""
    if not all(isinstance(message, dict) for message in messages):
        raise ValueError("the messages must be a list of objects")
    texts: list[Any] = []
    for number, message in enumerate(map(dict, messages), 1):
        named = str(message.pop("role", None) or message.pop("from", None)).strip().lower()
        if named in _TOOL_ROLES:
            raise ValueError("tool calls are not supported")
        _refuse_what_is_not_text(message)
        role = _ROLES.get(named)
        text = _text_of(message.pop(next((k for k in _CONTENTS if k in message), ""), None))
        _refuse_unknown(message)
        if role == "system" and not texts:
            system += [text] if text else []
        elif role == (wanted := ("user", "assistant")[len(texts) % 2]):
            texts.append(text)
        elif role != "assistant" or texts:  # an opening greeting answers nothing
            raise ValueError(f'message {number} must have the role "{wanted}": the two take turns')
    return texts


def _text_of(content: Any) -> Any:
    """OpenAI's content may be a list of parts, and a spreadsheet makes an answer a number."""
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"type": part} for part in content]
        if other := next((p for p in parts if not isinstance(p.get("text"), str)), None):
            raise ValueError(
                f"a message has a part of {other.get('type')!r}, and dialogues are text"
            )
        return "\n".join(part["text"] for part in parts)
    return cell_text(content) if type(content) in (int, float) else content


def _from_instruction(fields: dict[str, Any]) -> list[Any]:
    history = fields.pop("history", [])
    if not isinstance(history, list) or not all(
        isinstance(t, list) and len(t) == 2 for t in history
    ):
        raise ValueError("history must be a list of [question, answer]")
    parts = [_text_of(fields.pop(key)) for key in (*_QUESTIONS, "context") if key in fields]
    if not all(isinstance(part, str) for part in parts):
        raise ValueError("the instruction, input and context must be text")
    answer = fields.pop(next((key for key in _ANSWERS if key in fields), ""), None)
    if "text" in fields and str(answer) in str(fields["text"]):  # Alpaca's copy of the whole record
        del fields["text"]
    return [*map(_text_of, chain(*history)), "\n\n".join(map(str.strip, parts)), _text_of(answer)]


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
