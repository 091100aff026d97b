"""A session's conversation: its items, and the question that they add up to."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from espnet_speechgpt.engine.playback import Playback
from espnet_speechgpt.engine.question import Question
from espnet_speechgpt.prompt.conversation import Exchange, written_question
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.realtime.events import new_id

MAX_ITEMS = 2048  # then the oldest go, which no model's context would reach


@dataclass(eq=False)
class Item:
    role: str
    text: str = ""  # as typed, or the assistant's
    id: str = field(default_factory=lambda: new_id("item"))
    is_audio: bool = False
    status: str = "completed"
    clip: np.ndarray | None = None  # a user's recording, while it may still be asked
    transcript: str | None = None  # of that
    surprise: float = 0.0  # the LLM's, that the transcript ends where it does
    transcribed: asyncio.Event = field(default_factory=asyncio.Event)
    playback: Playback | None = None  # of an answer that the model gave
    speed: float = 1  # at which that was sent

    @property
    def is_unheard(self) -> bool:
        return self.clip is not None and self.transcript is None

    def body(self) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        if self.role == "assistant" and self.is_audio:
            content.append({"type": "output_audio", "transcript": self.text})
        elif self.role == "assistant":
            content.append({"type": "output_text", "text": self.text})
        else:
            content += [{"type": "input_text", "text": self.text}] * bool(self.text)
            content += [{"type": "input_audio", "transcript": self.transcript}] * self.is_audio
        head = {"id": self.id, "object": "realtime.item", "type": "message", "role": self.role}
        is_open = self.status == "in_progress"
        return head | {"status": self.status, "content": [] if is_open else content}


class Items(list[Item]):
    def find(self, id: str, param: str = "item_id", code: str = "invalid_value") -> Item:
        for item in self:
            if item.id == id:
                return item
        raise Refusal(f"there is no item {id!r}", param, code)

    def add(self, item: Item, after: str | None = None) -> None:
        """Put an item at the end, or `after` another, or with `root` at the start."""
        if any(each.id == item.id for each in self):
            raise Refusal(f"there is an item {item.id!r} already", "item.id", "invalid_value")
        place = 0 if after == "root" else len(self)
        if after not in (None, "root"):
            place = self.index(self.find(after or "", "previous_item_id")) + 1
        self.insert(place, item)
        if len(self) > MAX_ITEMS:
            others = [each for each in self if each is not item]
            self.remove(min(others, key=lambda each: each.role == "system"))
        self.drop_old_recordings()

    def drop_old_recordings(self) -> None:
        """Only the last question is asked in speech. Earlier ones are their transcripts."""
        for item in [each for each in self if each.role == "user"][:-1]:
            item.clip = item.clip if item.is_unheard else None

    def id_before(self, item: Item) -> str | None:
        return self[place - 1].id if item in self and (place := self.index(item)) else None


def as_question(items: Sequence[Item], instructions: str) -> Question:
    """The user's last message, after the turns before it."""
    system = "\n\n".join(
        filter(None, [instructions, *(i.text for i in items if i.role == "system")])
    )
    said = [item for item in items if item.role != "system"]
    asked = said.pop() if said and said[-1].role == "user" else Item("user")
    history: list[Exchange] = []
    for role, run in groupby(said, lambda item: item.role):
        text = "\n".join(filter(None, (written_question(i.text, i.transcript) for i in run)))
        if role == "user":
            history += [Exchange(text, "")] * bool(text)
        elif history and not history[-1].answer:  # a greeting before any question answers nothing
            history[-1] = history[-1]._replace(answer=text)
    if asked.clip is None:
        return Question(written_question(asked.text, asked.transcript), None, history, system)
    return Question(asked.text or None, asked.clip, history, system)
