"""The template turns conversations into token ids. Training, prompts and the grammar share it."""

import re
from collections.abc import Iterator
from enum import IntFlag
from pathlib import Path
from typing import NamedTuple, Self

from espnet_speechgpt.prompt.conversation import SPANS, SPEECH, Span, Task, Turn
from espnet_speechgpt.prompt.vocabulary import Vocabulary
from espnet_speechgpt.settings import Settings, read_yaml, write_yaml

FILE = "template.yaml"
_BUILT_IN = Path(__file__).with_name("templates")
_SLOT = re.compile(r"\{(\w+)\}")


class TurnForm(Settings):
    prompt: str
    reply: str


class TemplateText(Settings):
    """A template as it is written and stored."""

    markers: list[str]  # each becomes one new token
    system: str = ""
    tasks: dict[Task, TurnForm]

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Read a file, or the built-in `paper` or `compact`."""
        path = _BUILT_IN / f"{name}.yaml" if name in ("paper", "compact") else Path(name)
        template = cls.parse(read_yaml(path), path)
        if len(set(template.markers)) < len(template.markers) or not all(template.markers):
            raise ValueError(f"{path}: markers must be distinct and not empty")
        for task, (prompt, reply) in SPANS.items():
            form = template.tasks.get(task, TurnForm(prompt="", reply=""))
            if (
                sorted(_SLOT.findall(form.prompt)) != sorted(prompt)
                or _SLOT.findall(form.reply) != reply
            ):
                raise ValueError(
                    f"{path}: {task} needs the slots {prompt} in its prompt, {reply} in its reply"
                )
            if not all(after.strip() for after in _SLOT.split(form.reply)[2::2]):
                raise ValueError(f"{path}: in the {task} reply, something must end each slot")
        return template

    def save(self, folder: Path) -> None:
        write_yaml(folder / FILE, self.model_dump(mode="json"))

    def wording(self) -> Iterator[str]:
        """Every run of ordinary text, as it is tokenised."""
        forms = [text for form in self.tasks.values() for text in (form.prompt, form.reply)]
        for form in [self.system, *forms]:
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


class Form(NamedTuple):
    opening: list[int]
    slots: list[Slot]


class Template:
    def __init__(self, text: TemplateText, vocabulary: Vocabulary) -> None:
        self.text, self.vocabulary = text, vocabulary
        self._system = self._literal(text.system)
        self._prompts = {task: self._form(form.prompt) for task, form in text.tasks.items()}
        self.replies = {task: self._form(form.reply) for task, form in text.tasks.items()}

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(TemplateText.load(folder / FILE), Vocabulary.load(folder))

    def save(self, folder: Path) -> None:
        self.text.save(folder)
        self.vocabulary.save(folder)

    def preamble(self, task: Task) -> Run:
        """What comes before a conversation's first turn. Unlabelled speech has no system prompt."""
        system = [] if task == Task.CONTINUATION else self._system
        return Run(self.vocabulary.layout.start + system, Role(0), task)

    def turn(self, turn: Turn, score_prompt: bool = False) -> list[Run]:
        prompt_role = Role.SCORED if score_prompt else Role(0)
        return [
            *self._fill(self._prompts[turn.task], turn.prompt, turn.task, prompt_role, Role.HEARD),
            *self._fill(self.replies[turn.task], turn.reply, turn.task, Role.SCORED, Role(0)),
        ]

    def prompt(self, task: Task, spans: list[Span]) -> list[int]:
        runs = [
            self.preamble(task),
            *self._fill(self._prompts[task], spans, task, Role(0), Role(0)),
        ]
        return [id for run in runs for id in run.ids]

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
        for slot in form.slots:
            span = unused.pop([span.name for span in unused].index(slot.name))
            yield Run(self.encode(span), role | extra_roles.get(slot.name, Role(0)), task)
            yield Run(slot.after, role, task)

    def _form(self, text: str) -> Form:
        opening, *rest = _SLOT.split(text)
        pairs = zip(rest[::2], rest[1::2], strict=True)
        return Form(self._literal(opening), [Slot(n, self._literal(after)) for n, after in pairs])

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
