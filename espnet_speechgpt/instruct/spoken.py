"""Dialogues with the units of each message, from recordings or from something that speaks."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import batched, takewhile
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.corpus.normalizer import Normalizer, count_words
from espnet_speechgpt.instruct.dialogues import Dialogue
from espnet_speechgpt.instruct.pairs import Pair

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
    answer_takes: Takes


type SpokenDialogue = list[SpokenExchange]


def unspoken(dialogues: Iterable[Dialogue]) -> Iterator[SpokenDialogue]:
    return ([SpokenExchange(*exchange, [], []) for exchange in d] for d in dialogues)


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
    normalize: Normalizer,
    counts: Counter[str],
) -> Iterator[SpokenDialogue]:
    """A message's speech is any recording with the same normalised transcript."""
    wanted = {(normalize(text), n == 1) for d in dialogues for e in d for n, text in enumerate(e)}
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

    def takes_of(text: str, is_answer: bool) -> Takes:
        found = takes.get((normalize(text), is_answer), [])
        counts[SPOKEN if found else UNRECORDED] += 1
        return found

    for dialogue in dialogues:
        yield [SpokenExchange(q, a, takes_of(q, False), takes_of(a, True)) for q, a in dialogue]


def by_speaking(
    dialogues: Iterable[Dialogue], speak: Speak, counts: Counter[str]
) -> Iterator[SpokenDialogue]:
    def takes_of(outcome: list[int] | str) -> Takes:
        counts[outcome if isinstance(outcome, str) else SPOKEN] += 1
        return [] if isinstance(outcome, str) else [outcome]

    def outcomes(texts: Iterable[str], are_answers: bool) -> dict[str, list[int] | str]:
        distinct = list(dict.fromkeys(texts))
        return dict(zip(distinct, speak(distinct, are_answers), strict=True))

    for block in batched(dialogues, BLOCK):
        asked = outcomes((e.question for dialogue in block for e in dialogue), False)
        answered = outcomes((e.answer for dialogue in block for e in dialogue), True)
        for dialogue in block:
            yield [
                SpokenExchange(q, a, takes_of(asked[q]), takes_of(answered[a])) for q, a in dialogue
            ]
