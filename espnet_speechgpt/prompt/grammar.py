"""Which tokens may come next in a reply, so that every reply has its template's form."""

import copy
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.prompt.conversation import SPEECH, Span, Task
from espnet_speechgpt.prompt.pieces import join_clauses
from espnet_speechgpt.prompt.stops import Stops
from espnet_speechgpt.prompt.template import Slot, Template

type FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class ReplyLimits:
    reply: int  # tokens in all
    transcript: int  # tokens
    answer: int  # tokens in all its clauses
    speech: int  # units in one speech span
    min_speech: int = 1


class Choice(NamedTuple):
    """The tokens allowed next: `closings`, and any unit or text token that `slot` takes."""

    slot: str | None  # None after a clause's speech, where it only picks whether to go on
    closings: tuple[int, ...]


class _Ending(NamedTuple):
    """The fixed tokens after a speech span, which end the reply or start another clause."""

    tokens: list[int]  # those still to come
    goes_on: bool  # to another clause


class ReplyGrammar:
    """Follows one reply. Take `forced` tokens until there are none, then make a `choice`."""

    def __init__(self, template: Template, task: Task, limits: ReplyLimits) -> None:
        self._template, self._limits = template, limits
        self._markers = set(template.vocabulary.marker_ids.values())
        self._stops = Stops(template)
        self._form = template.replies[task]
        self._slots = list(self._form.slots)
        self._content: list[int] = []
        self._endings: list[_Ending] = []  # while the tokens after some speech fit both
        self._answered = 0  # tokens of earlier clauses
        self.used = 0  # tokens, forced ones included
        self.forced: list[int] = []
        self.spans: list[Span] = []
        self.cut: list[str] = []  # the slots that a limit ended
        self.transcript_score = 0.0  # the log-probability that the decoder gave it
        self._force(self._form.opening)
        if self._spare_room() < 1:
            raise RequestError(
                "the input leaves no room for a reply: shorten it, or raise max_length"
            )

    @property
    def finished(self) -> bool:
        return not self._slots and not self._endings

    @property
    def finish_reason(self) -> FinishReason:
        return "length" if self.cut else "stop"

    def fork(self) -> Self:
        """A copy that can go on in another way."""
        other = copy.copy(self)
        vars(other).update({n: [*v] for n, v in vars(self).items() if isinstance(v, list)})
        return other

    def text(self, slot: str) -> str:
        """The text of a slot so far. Later tokens only add to it."""
        texts = [str(span.content) for span in self.spans if span.name == slot]
        is_open = self._slots and self._slots[0].name == slot
        return join_clauses([*texts, self._open_text() if is_open else ""])

    def speeches(self) -> list[list[int]]:
        """The units of each finished speech span."""
        return [content for _, content in self.spans if isinstance(content, list)]

    def open_speech(self) -> list[int]:
        """The units so far of the speech span being made, if there is one."""
        is_open = self._slots and self._slots[0].name == SPEECH
        return self._template.vocabulary.decode_units(self._content) if is_open else []

    def _open_text(self) -> str:
        """The text being made, less what may yet turn out to be its end or half a letter."""
        slot = self._slots[0]
        lead = [] if self._stops.apply_to(slot) else self._closer(slot)[:-1]
        unsure = max(n for n in range(len(lead) + 1) if self._ends_with(lead[:n]))
        for end in range(len(self._content) - unsure, -1, -1):
            text = self._template.vocabulary.decode(self._content[:end])
            if not text.endswith("\ufffd"):
                break
        return self._stops.without_partial_stop(text) if self._stops.apply_to(slot) else text

    def choice(self) -> Choice:
        if self._endings:
            return Choice(None, tuple(ending.tokens[0] for ending in self._endings))
        slot = self._slots[0]
        if slot.name == SPEECH:
            long_enough = len(self._content) >= self._limits.min_speech
            return Choice(SPEECH, tuple(e.tokens[0] for e in self._after_speech() if long_enough))
        if self._stops.apply_to(slot):
            return Choice(slot.name, tuple(self._stops.tokens) if self._content else ())
        *lead, closing = self._closer(slot)
        may_close = len(self._content) > len(lead) and self._ends_with(lead)
        return Choice(slot.name, (closing,) if may_close else ())

    def advance(self, token: int) -> None:
        """Record the token that the model chose."""
        name, closings = self.choice()
        self.used += 1
        if name is None:
            self._follow(self._endings, token)
        elif token not in closings:
            self._content.append(token)
            if (rest := self._stops.rest_after(self._slots[0], self._content)) is not None:
                self._close()
                self._force(rest)
            elif len(self._content) >= self._max_tokens(name) or self._spare_room() < 1:
                self.cut.append(name)
                self._force(self._close().after)
        elif name == SPEECH:
            endings = self._after_speech()
            self._close()
            self._follow(endings, token)
        elif token in self._stops.tokens:
            self._force(self._close().after)
        else:
            written = len(self._closer(self._slots[0]))
            del self._content[len(self._content) - written + 1 :]
            self._force(self._close().after[written:])

    def _after_speech(self) -> list[_Ending]:
        endings = [_Ending(self._slots[0].after, False), _Ending(self._form.next_clause, True)]
        return [ending for ending in endings if ending.tokens]

    def _follow(self, endings: list[_Ending], token: int) -> None:
        """Take a token after some speech. The two endings may start alike."""
        self._endings = [e._replace(tokens=e.tokens[1:]) for e in endings if e.tokens[0] == token]
        if len(self._endings) > 1:
            return
        rest, goes_on = self._endings.pop()
        if goes_on:
            self._slots = self._form.slots[-2:]
            if self._spare_room() <= len(rest) or self._max_tokens("answer") < 1:
                self._slots, rest = [], []
                self.cut.append("answer")
        self._force(rest)

    def _closer(self, slot: Slot) -> list[int]:
        """The tokens that show a slot is over. Text may hold a `;`, but never a marker."""
        if slot.name == SPEECH:
            return slot.after[:1]
        for count, token in enumerate(slot.after, 1):
            if token in self._markers:
                return slot.after[:count]
        return slot.after

    def _ends_with(self, tokens: list[int]) -> bool:
        return not tokens or self._content[-len(tokens) :] == tokens

    def _max_tokens(self, slot: str) -> int:
        limits = self._limits
        if slot == SPEECH:
            return limits.speech
        return limits.answer - self._answered if slot == "answer" else limits.transcript

    def _spare_room(self) -> int:
        """What the open slot may use, when each later one still gets one token."""
        needed = sum(len(slot.after) + 1 for slot in self._slots)
        return self._limits.reply - self.used - needed + 1

    def _close(self) -> Slot:
        slot = self._slots.pop(0)
        self.spans.append(self._stops.before(self._template.decode(slot.name, self._content)))
        self._answered += len(self._content) if slot.name == "answer" else 0
        self._content = []
        return slot

    def _force(self, tokens: list[int]) -> None:
        self.used += len(tokens)
        self.forced += tokens
