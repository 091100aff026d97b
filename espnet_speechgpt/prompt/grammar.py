"""Which tokens may come next in a reply, so that every reply has its template's form."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from espnet_speechgpt.prompt.conversation import SPEECH, Span, Task
from espnet_speechgpt.prompt.template import Slot, Template

type FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Limits:
    reply: int  # tokens in all
    text: int  # tokens in one text span
    speech: int  # units in one speech span
    min_speech: int = 1


class Choice(NamedTuple):
    """The model may pick any unit or any text token, by the slot, and also `closing` if set."""

    slot: str
    closing: int | None


class ReplyGrammar:
    """Follows one reply. Take `forced` tokens until there are none, then make a `choice`."""

    def __init__(self, template: Template, task: Task, limits: Limits) -> None:
        self._template, self._limits = template, limits
        self._markers = set(template.vocabulary.marker_ids.values())
        form = template.replies[task]
        self._slots = list(form.slots)
        self._content: list[int] = []
        self._room = limits.reply - len(form.opening)
        self.forced = list(form.opening)
        self.spans: list[Span] = []
        self.cut: list[str] = []  # the slots that a limit ended
        if self._spare_room() < 1:
            raise ValueError(
                "the input leaves no room for a reply: shorten it, or raise max_length"
            )

    @property
    def finished(self) -> bool:
        return not self._slots

    @property
    def finish_reason(self) -> FinishReason:
        return "length" if self.cut else "stop"

    def text(self, slot: str) -> str:
        return " ".join(str(span.content) for span in self.spans if span.name == slot)

    def units(self) -> list[int]:
        return [unit for _, content in self.spans if isinstance(content, list) for unit in content]

    def choice(self) -> Choice:
        slot = self._slots[0]
        *lead, closing = self._closer(slot)
        least = self._limits.min_speech if slot.name == SPEECH else 1
        may_close = len(self._content) >= least + len(lead) and self._ends_with(lead)
        return Choice(slot.name, closing if may_close else None)

    def advance(self, token: int) -> None:
        """Record the token that the model chose."""
        slot = self._slots[0]
        closes = token == self.choice().closing
        self._content.append(token)
        self._room -= 1
        if closes:
            written = len(self._closer(slot))
            self._close(self._content[:-written], slot.after[written:])
            return
        most = self._limits.speech if slot.name == SPEECH else self._limits.text
        if len(self._content) >= most or self._spare_room() < 1:
            self.cut.append(slot.name)
            self._close(self._content, slot.after)

    def _closer(self, slot: Slot) -> list[int]:
        """The tokens that show a slot is over. Text may hold a `;`, but never a marker."""
        if slot.name == SPEECH:
            return slot.after[:1]
        for count, token in enumerate(slot.after, 1):
            if token in self._markers:
                return slot.after[:count]
        return slot.after

    def _ends_with(self, tokens: list[int]) -> bool:
        return self._content[len(self._content) - len(tokens) :] == tokens

    def _spare_room(self) -> int:
        """What the open slot may use, when each later one still gets one token."""
        return self._room - sum(len(slot.after) + 1 for slot in self._slots) + 1

    def _close(self, content: list[int], forced: list[int]) -> None:
        self.spans.append(self._template.decode(self._slots.pop(0).name, content))
        self._content = []
        self._room -= len(forced)
        self.forced += forced
