"""Dialogues with the units of each message, from recordings or from something that speaks."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import batched, product, takewhile
from pathlib import Path
from typing import Any, NamedTuple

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
    system: str | None = None  # its dialogue's


type SpokenDialogue = list[SpokenExchange]


def unspoken(dialogues: Iterable[Dialogue]) -> Iterator[SpokenDialogue]:
    return (_under_system(d, lambda q, a: SpokenExchange(q, a, [], [], [])) for d in dialogues)


def read_spoken(folder: Path) -> Iterator[SpokenDialogue]:
    with (folder / FILE).open("rb") as file:
        yield from ([SpokenExchange(*fields) for fields in json.loads(line)] for line in file)


def without_speech(dialogues: Iterable[SpokenDialogue]) -> Iterator[str]:
    for turn in (turn for dialogue in dialogues for turn in dialogue):
        yield from [] if turn.question_takes or turn.input_takes else [turn.question]
        yield from [] if turn.clauses else [turn.answer]


def short_enough(
    dialogues: Iterable[Dialogue], word_limit: int | None, counts: Counter[str]
) -> Iterator[Dialogue]:
    """Each dialogue up to its first answer that isn't under the limit."""
    for dialogue in dialogues:
        kept = list(takewhile(lambda e: count_words(e.answer) < (word_limit or 1e9), dialogue))
        counts[OVER_LIMIT] += len(kept) < len(dialogue)
        if kept:
            yield Dialogue(kept, dialogue.system)


def from_recordings(
    dialogues: list[Dialogue],
    pairs: Iterable[Pair],
    reply_speakers: Collection[str],
    normalize: Callable[[str], str],
    counts: Counter[str],
    interleaved: bool = False,
    answer_takes: int | None = None,
) -> Iterator[SpokenDialogue]:
    """Give each message the recordings that have the same normalised transcript.

    A recording is never cut, so an answer is interleaved only if each clause has one.
    """
    exchanges = {exchange for dialogue in dialogues for exchange in dialogue}
    wanted = {(normalize(t), False) for q, _ in exchanges for t in (q, _input_of(q))}
    wanted |= {(normalize(t), True) for _, a in exchanges for t in (a, *_clauses(a, interleaved))}
    takes: dict[tuple[str, bool], Takes] = defaultdict(list)
    seen: Counter[tuple[str, bool]] = Counter()
    rng = random.Random(0)
    for pair in pairs:
        text, may_reply = normalize(pair.text), pair.may_reply(reply_speakers)
        for key in wanted.intersection([(text, False), (text, may_reply)]) if text else ():
            seen[key] += 1
            if seen[key] <= MAX_TAKES:
                takes[key].append(pair.units)
            elif (index := rng.randrange(seen[key])) < MAX_TAKES:  # reservoir sampling
                takes[key][index] = pair.units

    @cache
    def spoken(question: str, answer: str) -> SpokenExchange:
        ways = (
            [(clause, takes[normalize(clause), True][:answer_takes]) for clause in way]
            for way in (_clauses(answer, interleaved), [answer])
        )
        clauses = next((way for way in ways if all(recorded for _, recorded in way)), [])
        asked, given = (takes[normalize(text), False] for text in (question, _input_of(question)))
        return SpokenExchange(question, answer, asked, clauses, given)

    for dialogue in dialogues:
        yield (turns := _under_system(dialogue, spoken))
        messages = (m for t in turns for m in (t.question_takes or t.input_takes, t.clauses))
        counts.update(SPOKEN if speech else UNRECORDED for speech in messages)


def by_speaking(
    dialogues: Iterable[Dialogue],
    speak: Speak,
    counts: Counter[str],
    interleaved: bool = False,
    with_inputs: bool = False,
    on_fault: Callable[[str, str], object] = lambda cause, message: None,
) -> Iterator[SpokenDialogue]:
    """Give each message speech by `speak`, and `with_inputs` what follows an instruction too."""
    outcomes: dict[tuple[str, bool], Any] = {}  # by a text, and whether it is of an answer

    def inputs(question: str) -> list[str]:
        return [given] if with_inputs and (given := _input_of(question)) else []

    def speech(parts: list[str], is_answer: bool = False) -> list[tuple[str, Takes]]:
        """Each part of a message with its one take, or nothing if any part has a fault."""
        fault = next((o for p in parts if isinstance(o := outcomes[p, is_answer], str)), None)
        counts[fault or SPOKEN] += bool(parts)
        if fault:
            on_fault(fault, " ".join(parts))
        return [] if fault else [(part, [outcomes[part, is_answer]]) for part in parts]

    def spoken(question: str, answer: str) -> SpokenExchange:
        asked, given = ([u for _, (u,) in speech(p)] for p in ([question], inputs(question)))
        clauses = speech(_clauses(answer, interleaved), True)
        return SpokenExchange(question, answer, asked, clauses, given)

    for block in batched(dialogues, BLOCK):
        questions = [t for d in block for q, _ in d for t in (q, *inputs(q))]
        answers = [c for d in block for _, a in d for c in _clauses(a, interleaved)]
        outcomes.clear()
        for is_answer, texts in ((False, questions), (True, answers)):
            distinct = list(dict.fromkeys(texts))
            outcomes |= zip(product(distinct, [is_answer]), speak(distinct, is_answer), strict=True)
        yield from (_under_system(dialogue, spoken) for dialogue in block)


def _under_system(
    dialogue: Dialogue, spoken: Callable[[str, str], SpokenExchange]
) -> SpokenDialogue:
    system = dialogue.system
    return [spoken(*exchange)._replace(system=system) for exchange in dialogue]


def _clauses(answer: str, interleaved: bool) -> list[str]:
    return split_clauses(answer) if interleaved else [answer]


def _input_of(question: str) -> str:
    return instruction_and_input(question)[1]
