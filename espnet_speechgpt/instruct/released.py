"""The released SpeechInstruct files, and stage-1 files of one `<sosp>...<eosp>` a line.

Their records become conversations like any other, so a model's own template words them.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import read_lines
from espnet_speechgpt.instruct.dialogues import exchanges, parse_each
from espnet_speechgpt.prompt.conversation import (
    CHAIN_TASK_FOR,
    Conversation,
    Exchange,
    Task,
    Turn,
    spans,
)
from espnet_speechgpt.tokenizer.codebook import check_units

_SPEECH = re.compile(r"<sosp>((?:\s*<[0-9]{1,9}>)++)\s*<eosp>[.\s]*")
_INPUT = re.compile(r"this is input:", re.IGNORECASE)


def read_unit_lines(path: Path, num_units: int, skip_bad: bool = False) -> Iterator[Conversation]:
    def parse(line: str) -> Conversation:
        return [Turn(Task.CONTINUATION, [], spans(speech=_units(line, num_units)))]

    return parse_each(path, read_lines(path), parse, skip_bad)


def read_released(path: Path, num_units: int, skip_bad: bool = False) -> Iterator[Conversation]:
    return parse_each(path, read_records(path), partial(_conversation, num_units), skip_bad)


def _conversation(num_units: int, record: Any) -> Conversation:
    return [_turn(exchange, num_units) for exchange in exchanges(record)]


def _turn(exchange: Exchange, num_units: int) -> Turn:
    question, answer = exchange
    instruction, *given = map(str.strip, _INPUT.split(question, maxsplit=1))
    if given and "[ta]" not in answer:
        if "<sosp>" in question:
            prompt = spans(instruction=_text(instruction), speech=_units(given[0], num_units))
            return Turn(Task.ASR, prompt, spans(transcript=_text(answer)))
        if answer.startswith("<sosp>"):
            prompt = spans(instruction=_text(instruction), text=_text(given[0]))
            return Turn(Task.TTS, prompt, spans(speech=_units(answer, num_units)))

    written, speaks, spoken = answer.partition("[ua]")
    written = written.strip().removesuffix(";") if speaks else written
    if hears := "<sosp>" in question:
        transcript, marked, written = written.partition("[ta]")
        if not marked:
            raise ValueError("a spoken question's reply must be `transcript; [ta] answer`")
        prompt = spans(speech=_units(question, num_units))
        reply = spans(transcript=_text(transcript.removeprefix("[tq]").strip().removesuffix(";")))
    else:
        prompt, reply, written = spans(text=_text(question)), [], written.removeprefix("[ta]")
    reply += spans(answer=_text(written))
    if speaks:
        reply += spans(speech=_units(spoken, num_units))
    return Turn(CHAIN_TASK_FOR[hears, bool(speaks)], prompt, reply)


def _units(text: str, num_units: int) -> list[int]:
    if not (match := _SPEECH.fullmatch(text.strip())):
        raise ValueError(f"expected `<sosp><1><2>...<eosp>`, not {_excerpt(text)}")
    units = list(map(int, match[1].replace("<", " ").replace(">", " ").split()))
    check_units(units, num_units)
    return units


def _text(text: str) -> str:
    if not text.strip() or "<sosp>" in text or "<eosp>" in text:
        raise ValueError(f"expected text, not {_excerpt(text)}")
    return text.strip()


def _excerpt(text: str) -> str:
    return repr(text if len(text) < 60 else f"{text[:30]}...{text[-25:]}")
