"""What a dialogue set says that a test set's questions should be answered with."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from espnet_speechgpt.instruct.dialogues import Dialogue
from espnet_speechgpt.prompt.conversation import Exchange


class Case(NamedTuple):
    history: tuple[Exchange, ...]
    answers: list[str]  # any of which is right


class AnswerKey:
    def __init__(
        self, dialogues: Iterable[Dialogue], asked: Iterable[str], normalize: Callable[[str], str]
    ) -> None:
        self._normalize = normalize
        # For each question, its answers after each history.
        self._answers: dict[str, dict[tuple[Exchange, ...], list[str]]] = {
            normalize(text): defaultdict(list) for text in asked
        }
        for dialogue in dialogues:
            for number, (question, answer) in enumerate(dialogue):
                if (by_history := self._answers.get(normalize(question))) is not None:
                    by_history[tuple(dialogue[:number])].append(answer)

    def opens(self, question: str) -> bool:
        return () in self._answers[self._normalize(question)]

    def follows_up(self, question: str) -> bool:
        """Whether it is only ever asked after other turns."""
        return bool(self._answers[self._normalize(question)]) and not self.opens(question)

    def case(self, question: str, number: int) -> Case:
        """A question's history and right answers. `number` picks among a follow-up's histories."""
        by_history = self._answers[self._normalize(question)]
        history = () if self.opens(question) else list(by_history)[number % len(by_history)]
        return Case(history, list(dict.fromkeys(by_history[history])))
