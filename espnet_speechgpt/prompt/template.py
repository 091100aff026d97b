"""The template turns conversations into token ids. Training, prompts and the grammar share it."""

import re
from collections.abc import Iterator, Sequence
from enum import IntFlag
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field

from espnet_speechgpt.prompt.conversation import (
    ANSWERS_IN_SPEECH,
    SPANS,
    SPEECH,
    Exchange,
    Request,
    Span,
    Task,
    Turn,
    spans,
)
from espnet_speechgpt.prompt.vocabulary import Vocabulary
from espnet_speechgpt.settings import Settings, read_yaml, write_yaml

FILE = "template.yaml"
BUILT_IN = ("paper", "compact", "released")
_FOLDER = Path(__file__).with_name("templates")
_SLOT = re.compile(r"\{(\w+)\}")


class TurnForm(Settings):
    prompt: str
    reply: str
    next_clause: str | None = None  # in an interleaved reply, between speech and the next text


_NO_FORM = TurnForm(prompt="", reply="")


class TemplateText(Settings):
    """A template as it is written and stored."""

    markers: list[str]  # each becomes one new token
    system: str = ""
    tasks: dict[Task, TurnForm]
    # For a model that learned from whole strings, where a full stop and a `;` may be one token.
    joined: bool = False  # text right after a text slot is tokenised together with it
    stops: list[str] = Field(default_factory=list)  # any of these ends a text of a reply

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Read a file, or a template named in `BUILT_IN`."""
        path = _FOLDER / f"{name}.yaml" if name in BUILT_IN else Path(name)
        template = cls.parse(read_yaml(path), path)
        if template.joined and not (template.stops and all(template.stops)):
            raise ValueError(f"{path}: a joined template needs stops")
        if len(set(template.markers)) < len(template.markers) or not all(template.markers):
            raise ValueError(f"{path}: markers must be distinct and not empty")
        for task, (prompt, reply) in SPANS.items():
            form = template.forms().get(task, _NO_FORM)
            slots = sorted(_SLOT.findall(form.prompt)), _SLOT.findall(form.reply)
            if slots != (sorted(prompt), reply):
                raise ValueError(
                    f"{path}: {task} needs the slots {prompt} in its prompt, {reply} in its reply"
                )
            if not all(after.strip() for after in _SLOT.split(form.reply)[2::2]):
                raise ValueError(f"{path}: in the {task} reply, something must end each slot")
            if form.next_clause is not None and task not in ANSWERS_IN_SPEECH:
                raise ValueError(f"{path}: {task} has no spoken answer, so no next_clause")
        return template

    def forms(self) -> dict[Task, TurnForm]:
        """Each task's form. By default an audio instruction has ASR's prompt and a chat's reply."""
        asr, answered = (self.tasks.get(t, _NO_FORM) for t in (Task.ASR, Task.SPEECH_TO_TEXT))
        derived = TurnForm(prompt=asr.prompt, reply=answered.reply)
        return {Task.AUDIO_INSTRUCTION: derived} | self.tasks

    def in_format(self, interleaved: bool) -> Self:
        """The template of one model, whose grammar then allows only what it was trained on."""
        if not interleaved:
            tasks = {t: TurnForm(prompt=f.prompt, reply=f.reply) for t, f in self.tasks.items()}
            return self.model_copy(update={"tasks": tasks})
        for task in ANSWERS_IN_SPEECH:
            form = self.tasks[task]
            endings = self.runs(form.next_clause or ""), self.runs(_SLOT.split(form.reply)[-1])
            if all(one == other for one, other in zip(*endings, strict=False)):
                raise ValueError(
                    f"interleaved replies need a next_clause for {task} in the template, "
                    "which differs from the reply's end"
                )
        return self

    def save(self, folder: Path) -> None:
        write_yaml(folder / FILE, self.model_dump(mode="json", exclude_none=True))

    def wording(self) -> Iterator[str]:
        """Every run of ordinary text, as it is tokenised."""
        forms = [text for f in self.tasks.values() for text in (f.prompt, f.reply, f.next_clause)]
        for form in filter(None, [self.system, *forms]):
            for literal in _SLOT.split(form)[::2]:
                yield from (run for run in self.runs(literal) if run not in self.markers)

    def runs(self, literal: str) -> list[str]:
        """Split into markers and text. Space beside a marker or slot is only for the reader."""
        longest_first = sorted(self.markers, key=len, reverse=True)
        pattern = f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})"
        return [run.strip() for run in re.split(pattern, literal) if run.strip()]


class Role(IntFlag):
    """What a token is, for the loss. Token stores keep these bits."""

    START = 1  # the first of a sample
    SCORED = 2  # the model learns to predict it
    HEARD = 4  # a unit in a prompt
    TRANSCRIPT = 8  # text that spells out the heard units


class Run(NamedTuple):
    """Consecutive tokens with one role."""

    ids: list[int]
    role: Role
    task: Task


class Slot(NamedTuple):
    name: str
    after: list[int]  # the fixed tokens that follow it
    joined: str = ""  # the text that those start with, if it is tokenised with the slot's


class Form(NamedTuple):
    opening: list[int]
    slots: list[Slot]
    next_clause: list[int]  # in place of what follows the last slot; empty unless interleaved

    def slots_for(self, count: int) -> list[Slot]:
        """The slots of `count` spans, with the last two repeated for each further clause."""
        if count == len(self.slots):
            return self.slots
        assert self.next_clause
        *first, answer, speech = self.slots
        earlier = [answer, Slot(SPEECH, self.next_clause)] * ((count - len(self.slots)) // 2)
        return [*first, *earlier, answer, speech]


class Template:
    def __init__(self, text: TemplateText, vocabulary: Vocabulary) -> None:
        self.text, self.vocabulary = text, vocabulary
        self._system = self._literal(text.system)
        self._prompts = {task: self._form(form.prompt) for task, form in text.forms().items()}
        self.replies = {
            task: self._form(form.reply, form.next_clause or "")
            for task, form in text.forms().items()
        }
        self.interleaved = any(form.next_clause for form in self.replies.values())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(TemplateText.load(folder / FILE), Vocabulary.load(folder))

    def save(self, folder: Path) -> None:
        self.text.save(folder)
        self.vocabulary.save(folder)

    def preamble(self, task: Task, own_system: str | None = None) -> Run:
        """What comes before a conversation's first turn. Unlabelled speech has no system prompt."""
        system = self.vocabulary.encode_words(own_system) if own_system else self._system
        return Run(
            self.vocabulary.layout.start + system * (task != Task.CONTINUATION), Role(0), task
        )

    def turn(self, turn: Turn, score_prompt: bool = False) -> list[Run]:
        prompt_role = Role.SCORED if score_prompt else Role(0)
        return [
            *self._fill(self._prompts[turn.task], turn.prompt, turn.task, prompt_role, Role.HEARD),
            *self._fill(self.replies[turn.task], turn.reply, turn.task, Role.SCORED, Role(0)),
        ]

    def fit_history(self, history: Sequence[Exchange], room: int) -> tuple[Exchange, ...]:
        """The latest turns that fit in `room` tokens."""
        first = len(history)
        while first and (room := room - len(self.history([history[first - 1]]))) >= 0:
            first -= 1
        return tuple(history[first:])

    def history(self, history: Sequence[Exchange]) -> list[int]:
        """Earlier turns, as typed questions with written answers."""
        turns = (Turn(Task.TEXT_TO_TEXT, spans(text=q), spans(answer=a)) for q, a in history)
        return [id for turn in turns for run in self.turn(turn) for id in run.ids]

    def prompt(self, request: Request) -> list[int]:
        task = request.task
        asked = self._fill(self._prompts[task], request.prompt, task, Role(0), Role(0))
        earlier = self.preamble(task, request.system).ids + self.history(request.history)
        return earlier + [id for run in asked for id in run.ids]

    def encode(self, span: Span) -> list[int]:
        if isinstance(span.content, str):
            return self.vocabulary.encode_words(span.content)
        return self.vocabulary.encode_units(span.content)

    def decode(self, name: str, ids: list[int]) -> Span:
        decode = self.vocabulary.decode_units if name == SPEECH else self.vocabulary.decode
        return Span(name, decode(ids))

    def _fill(
        self, form: Form, spans: list[Span], task: Task, role: Role, speech_role: Role
    ) -> Iterator[Run]:
        extra_roles = {SPEECH: speech_role, "transcript": Role.TRANSCRIPT}
        unused = list(spans)
        yield Run(form.opening, role, task)
        for slot in form.slots_for(len(spans)):
            span = unused.pop([span.name for span in unused].index(slot.name))
            content, after = self._in_slot(span, slot)
            yield Run(content, role | extra_roles.get(slot.name, Role(0)), task)
            yield Run(after, role, task)

    def _in_slot(self, span: Span, slot: Slot) -> tuple[list[int], list[int]]:
        """Return (a span's tokens, those after it). A token that straddles both is the span's."""
        alone = self.encode(span)
        if not slot.joined:
            return alone, slot.after
        together = self.vocabulary.encode_words(str(span.content).strip() + slot.joined)
        rest = slot.after[len(self.vocabulary.encode_ending(slot.joined)) :]
        return together[: len(alone)], together[len(alone) :] + rest

    def _form(self, text: str, next_clause: str = "") -> Form:
        opening, *rest = _SLOT.split(text)
        pairs = zip(rest[::2], rest[1::2], strict=True)
        slots = [self._slot(name, after) for name, after in pairs]
        return Form(self._literal(opening), slots, self._literal(next_clause))

    def _slot(self, name: str, after: str) -> Slot:
        first = "".join(self.text.runs(after)[:1])
        is_text = name != SPEECH and first not in self.text.markers
        if not (self.text.joined and is_text and first and after.startswith(first)):
            return Slot(name, self._literal(after))
        rest = self._literal(after.removeprefix(first))
        return Slot(name, self.vocabulary.encode_ending(first) + rest, first)

    def _literal(self, text: str) -> list[int]:
        markers = self.vocabulary.marker_ids
        ids = []
        for run in self.text.runs(text):
            if run in markers:
                ids.append(markers[run])
            elif run[0].isalpha():
                ids += self.vocabulary.encode_words(run)
            else:
                ids += self.vocabulary.encode(run)
        return ids
