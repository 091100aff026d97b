"""Conversations into packed rows: a sample for each turn, after its history, and never cut."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from espnet_speechgpt.model.token_store import pack, to_tokens
from espnet_speechgpt.prompt.conversation import (
    DIALOGUE_TASKS,
    SPEECH,
    Conversation,
    Exchange,
    Task,
    Turn,
)
from espnet_speechgpt.prompt.template import Role, Run, Template
from espnet_speechgpt.settings import Settings

BLOCK = 10_000  # conversations shuffled and packed together; memory doesn't grow beyond them


class RowSettings(Settings):
    length: int = Field(1024, ge=8)
    max_turns: PositiveInt | None = None  # of ASR and TTS in one chain; by default, all that fit
    loss_on: Literal["replies", "turns"] = "replies"  # `turns` leaves out only the system prompt
    run_on: bool = False  # rows are blocks of the token stream, and ignore where samples end


@dataclass
class Longest:
    """The longest of each kind in training, which bounds what inference gives the model."""

    units: int = 0  # of an ASR or TTS task
    characters: int = 0  # of the same
    answer_units: int = 0  # in one span of a spoken answer
    reply: int = 0  # tokens of a reply to a question
    history: int = 0  # tokens before a question
    system: int = 0  # characters of a dialogue's own system message


class RowBuilder:
    def __init__(self, template: Template, settings: RowSettings, seed: int = 0) -> None:
        self._template, self._settings = template, settings
        self._rng = random.Random(seed)
        self.kept: Counter[Task] = Counter()  # turns
        self.dropped: Counter[Task] = Counter()  # turns that were too long on their own
        self.shortened = 0  # turns that lost the oldest of their history
        self.longest = Longest()

    def blocks(self, conversations: Iterable[Conversation]) -> Iterator[np.ndarray]:
        for block in batched(conversations, BLOCK):
            if self._settings.run_on:
                yield self._run_on([turn for conversation in block for turn in conversation])
                continue
            samples, to_chain = list[np.ndarray](), list[Turn]()
            for conversation in self._rng.sample(block, len(block)):
                if all(turn.task in (Task.ASR, Task.TTS) for turn in conversation):
                    to_chain += conversation
                else:
                    samples += self._with_history(conversation)
            samples += self._chained(to_chain)
            self._rng.shuffle(samples)
            yield pack(samples, self._settings.length)

    def _run_on(self, turns: list[Turn]) -> np.ndarray:
        """The released code's stage 1: every token is scored, and sees all before it in the row."""
        samples = [
            to_tokens([self._template.preamble(t.task), *self._template.turn(t)]) for t in turns
        ]
        self.kept.update(turn.task for turn in turns)
        stream, length = np.concatenate(samples), self._settings.length
        stream["role"] = Role.SCORED
        stream["role"][::length] = Role.START
        rows = np.split(stream, range(length, len(stream), length))
        return pack([row for row in rows if len(row) > 1], length)

    def _with_history(self, conversation: Conversation) -> Iterator[np.ndarray]:
        """Each turn after as many earlier ones as fit, which are in writing, as in inference.

        A text-to-text turn is in that form already, so the next turn goes on in the same sample.
        """
        template, earlier = self._template, list[Exchange]()
        runs: list[Run] = []
        for turn in conversation:
            preamble, new = template.preamble(turn.task, turn.system), self._runs(turn)
            if runs and (runs[-1].task != Task.TEXT_TO_TEXT or not self._fits(runs + new)):
                yield to_tokens(runs)
                runs = []
            if self._keeps(turn, [preamble, *new]):
                if not runs:
                    room = self._settings.length - _size([preamble, *new])
                    history = template.fit_history(earlier, room)
                    runs = [preamble, Run(template.history(history), Role(0), turn.task)]
                    has_all_history = len(history) == len(earlier)
                self.shortened += not has_all_history
                self.longest.history = max(self.longest.history, _size(runs[1:]))
                runs += new
            earlier.append(turn.written())
        if runs:
            yield to_tokens(runs)

    def _chained(self, turns: list[Turn]) -> Iterator[np.ndarray]:
        """Join unrelated ASR and TTS turns, speech and all, for as long as they fit in a row."""
        runs: list[Run] = []
        count = 0
        for turn in turns:
            preamble, new = self._template.preamble(turn.task), self._runs(turn)
            if runs and (not self._fits(runs + new) or count == self._settings.max_turns):
                yield to_tokens(runs)
                runs, count = [], 0
            if self._keeps(turn, [preamble, *new]):
                runs, count = (runs or [preamble]) + new, count + 1
        if runs:
            yield to_tokens(runs)

    def _runs(self, turn: Turn) -> list[Run]:
        return self._template.turn(turn, score_prompt=self._settings.loss_on == "turns")

    def _fits(self, runs: list[Run]) -> bool:
        return _size(runs) <= self._settings.length

    def _keeps(self, turn: Turn, alone: list[Run]) -> bool:
        """Count a turn as kept or dropped."""
        if not self._fits(alone):
            self.dropped[turn.task] += 1
            return False
        self.kept[turn.task] += 1
        longest = self.longest
        if turn.task in (Task.ASR, Task.TTS):
            sizes = {span.name: len(span.content) for span in turn.prompt + turn.reply}
            longest.units = max(longest.units, sizes[SPEECH])
            text = sizes.get("text") or sizes.get("transcript", 0)
            longest.characters = max(longest.characters, text)
        elif turn.task in DIALOGUE_TASKS:
            spoken = [len(content) for name, content in turn.reply if name == SPEECH]
            longest.answer_units = max([longest.answer_units, *spoken])
            reply = alone[-2 * len(turn.reply) - 1 :]  # its opening, and each span with its end
            longest.system = max(longest.system, len(turn.system or ""))
            longest.reply = max(longest.reply, _size(reply))
        return True


def _size(runs: list[Run]) -> int:
    return sum(len(run.ids) for run in runs)
