"""Conversations into packed rows: chained, split at a turn where too long, never cut."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from espnet_speechgpt.lm.store import pack, to_tokens
from espnet_speechgpt.prompt.conversation import Conversation, Task, Turn
from espnet_speechgpt.prompt.template import Role, Run, Template
from espnet_speechgpt.settings import Settings

BLOCK = 10_000  # conversations shuffled and packed together; memory doesn't grow beyond them


class RowSettings(Settings):
    length: int = Field(1024, ge=8)
    max_turns: PositiveInt | None = None  # of ASR and TTS in one chain; by default, all that fit
    loss_on: Literal["replies", "turns"] = "replies"  # `turns` leaves out only the system prompt
    run_on: bool = False  # rows are blocks of the token stream, and ignore where samples end


class RowBuilder:
    def __init__(self, template: Template, settings: RowSettings, seed: int = 0) -> None:
        self._template, self._settings = template, settings
        self._rng = random.Random(seed)
        self.kept: Counter[Task] = Counter()  # turns
        self.dropped: Counter[Task] = Counter()  # turns that were too long on their own
        self.split = 0  # dialogues that became several samples
        # What the model will have learned to hear or say in one go.
        self.longest_speech = 0  # units
        self.longest_text = 0  # characters

    def blocks(self, conversations: Iterable[Conversation]) -> Iterator[np.ndarray]:
        for block in batched(conversations, BLOCK):
            if self._settings.run_on:
                yield self._run_on([turn for conversation in block for turn in conversation])
                continue
            samples, to_chain = [], []
            for conversation in self._rng.sample(block, len(block)):
                if all(turn.task in (Task.ASR, Task.TTS) for turn in conversation):
                    to_chain += conversation
                else:
                    parts = list(self._samples(conversation, None))
                    self.split += len(parts) > 1
                    samples += parts
            samples += self._samples(to_chain, self._settings.max_turns)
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

    def _samples(self, turns: list[Turn], max_turns: int | None) -> Iterator[np.ndarray]:
        """Join consecutive turns for as long as they fit in a row."""
        runs: list[Run] = []
        used = count = 0
        for turn in turns:
            preamble = self._template.preamble(turn.task)
            new = self._template.turn(turn, score_prompt=self._settings.loss_on == "turns")
            size = sum(len(run.ids) for run in new)
            if runs and (used + size > self._settings.length or count == max_turns):
                yield to_tokens(runs)
                runs = []
            if len(preamble.ids) + size > self._settings.length:
                self.dropped[turn.task] += 1
                continue
            if not runs:
                runs, used, count = [preamble], len(preamble.ids), 0
            runs += new
            used, count = used + size, count + 1
            self._note(turn)
        if runs:
            yield to_tokens(runs)

    def _note(self, turn: Turn) -> None:
        self.kept[turn.task] += 1
        if turn.task in (Task.ASR, Task.TTS):
            sizes = {span.name: len(span.content) for span in turn.prompt + turn.reply}
            self.longest_speech = max(self.longest_speech, sizes["speech"])
            self.longest_text = max(
                self.longest_text, sizes.get("text") or sizes.get("transcript", 0)
            )
