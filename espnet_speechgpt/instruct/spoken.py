"""Dialogues with the units of each message, from recordings or from something that speaks."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import batched, takewhile
from pathlib import Path
from typing import NamedTuple, cast

from espnet_speechgpt.corpus.words import count_words
from espnet_speechgpt.instruct.dialogues import Dialogue, instruction_and_input
from espnet_speechgpt.instruct.pairs import Pair
from espnet_speechgpt.prompt.pieces import split_clauses

FILE = "spoken.jsonl"
MAX_TAKES = 16  # recordings kept of one message, so that memory doesn't grow with the corpus
BLOCK = 256  # dialogues whose messages are spoken together
SPOKEN, UNRECORDED, OVER_LIMIT = "spoken", "not recorded", "over the word limit"

type Takes = list[list[int]]
# Given texts, and whether they are answers: the units of each, or a phrase saying why it has none.
type Speak = Callable[[list[str], bool], list[list[int] | str]]


class SpokenExchange(NamedTuple):
    question: str
    answer: str
    question_takes: Takes
    clauses: list[tuple[str, Takes]]  # the answer's, or just the whole of it; none if unspoken
    input_takes: Takes  # of what follows the question's instruction


type SpokenDialogue = list[SpokenExchange]


def unspoken(dialogues: Iterable[Dialogue]) -> Iterator[SpokenDialogue]:
    return ([SpokenExchange(*exchange, [], [], []) for exchange in d] for d in dialogues)


def read_spoken(folder: Path) -> Iterator[SpokenDialogue]:
    with (folder / FILE).open("rb") as file:
        yield from ([SpokenExchange(*fields) for fields in json.loads(line)] for line in file)


def short_enough(
    dialogues: Iterable[Dialogue], word_limit: int | None, counts: Counter[str]
) -> Iterator[Dialogue]:
    """Each dialogue up to its first answer that isn't under the limit."""
    for dialogue in dialogues:
        kept = list(takewhile(lambda e: count_words(e.answer) < (word_limit or 1e9), dialogue))
        counts[OVER_LIMIT] += len(kept) < len(dialogue)
        if kept:
            yield kept


def from_recordings(
    dialogues: list[Dialogue],
    pairs: Iterable[Pair],
    reply_speakers: Collection[str],
    normalize: Callable[[str], str],
    counts: Counter[str],
    interleaved: bool = False,
    answer_takes: int | None = None,
) -> Iterator[SpokenDialogue]:
    """A message's speech is any recording with the same normalised transcript.

    A recording is never cut, so an answer is interleaved only if each clause has one.
    """

    def ways_to_say(answer: str) -> list[list[str]]:
        return [split_clauses(answer), [answer]] if interleaved else [[answer]]

    exchanges = {exchange for dialogue in dialogues for exchange in dialogue}
    wanted = {(normalize(question), False) for question, _ in exchanges}
    wanted |= {(normalize(_input_of(question)), False) for question, _ in exchanges}
    wanted |= {(normalize(c), True) for _, a in exchanges for way in ways_to_say(a) for c in way}
    takes: dict[tuple[str, bool], Takes] = defaultdict(list)
    seen: Counter[tuple[str, bool]] = Counter()
    rng = random.Random(0)
    for pair in pairs:
        text, may_reply = normalize(pair.text), not reply_speakers or pair.speaker in reply_speakers
        for key in wanted.intersection([(text, False), (text, may_reply)]) if text else ():
            seen[key] += 1
            if seen[key] <= MAX_TAKES:
                takes[key].append(pair.units)
            elif (index := rng.randrange(seen[key])) < MAX_TAKES:
                takes[key][index] = pair.units

    def spoken(question: str, answer: str) -> SpokenExchange:
        ways = (
            [(c, takes[normalize(c), True][:answer_takes]) for c in way]
            for way in ways_to_say(answer)
        )
        clauses = next((way for way in ways if all(found for _, found in way)), [])
        asked, given = (takes[normalize(text), False] for text in (question, _input_of(question)))
        return SpokenExchange(question, answer, asked, clauses, given)

    found = {exchange: spoken(*exchange) for exchange in exchanges}
    for dialogue in dialogues:
        made = [found[exchange] for exchange in dialogue]
        for exchange in made:
            parts = exchange.question_takes or exchange.input_takes, exchange.clauses
            counts.update(SPOKEN if speech else UNRECORDED for speech in parts)
        yield made


def by_speaking(
    dialogues: Iterable[Dialogue],
    speak: Speak,
    counts: Counter[str],
    interleaved: bool = False,
    with_inputs: bool = False,
) -> Iterator[SpokenDialogue]:
    """`with_inputs` also speaks what follows each question's instruction, on its own."""

    def input_of(question: str) -> list[str]:
        return [given] if with_inputs and (given := _input_of(question)) else []

    def clauses_of(answer: str) -> list[str]:
        return split_clauses(answer) if interleaved else [answer]

    def outcomes(texts: Iterable[str], are_answers: bool) -> dict[str, list[int] | str]:
        distinct = list(dict.fromkeys(texts))
        return dict(zip(distinct, speak(distinct, are_answers), strict=True))

    def speech(parts: list[str], made: dict[str, list[int] | str]) -> list[tuple[str, Takes]]:
        """A message has none unless all its parts do."""
        fault = next((outcome for part in parts if isinstance(outcome := made[part], str)), None)
        counts[fault or SPOKEN] += 1
        return [] if fault else [(part, [cast(list[int], made[part])]) for part in parts]

    def takes(parts: list[str], made: dict[str, list[int] | str]) -> Takes:
        return [units for _, (units,) in speech(parts, made)] if parts else []

    for block in batched(dialogues, BLOCK):
        asked = outcomes((t for d in block for q, _ in d for t in (q, *input_of(q))), False)
        answered = outcomes((c for d in block for e in d for c in clauses_of(e.answer)), True)
        for dialogue in block:
            yield [
                SpokenExchange(
                    q,
                    a,
                    takes([q], asked),
                    speech(clauses_of(a), answered),
                    takes(input_of(q), asked),
                )
                for q, a in dialogue
            ]


def _input_of(question: str) -> str:
    return instruction_and_input(question)[1]
