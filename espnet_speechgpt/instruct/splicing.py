"""New unit-text pairs, made by swapping words between recordings.

From a small corpus the LM learns the sentences by heart, and never has to follow its input. A
spliced sentence is new each time, so that it can only be transcribed or spoken word by word.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from espnet_speechgpt.instruct.pairs import Pair
from espnet_speechgpt.text2unit.alignment import Aligner

BLOCK = 10_000  # pairs that swap words among themselves; memory doesn't grow beyond them
LEARNED_UNITS = 60_000  # of a block, that its aligner learns from
SWAPPED = 0.5  # the share of a sentence's words


class Word(NamedTuple):
    text: str
    units: list[int]


def spliced(
    pairs: Iterable[Pair],
    passes: float,
    may_reply: Callable[[Pair], bool],
    rng: random.Random,
    deduplicate: bool = True,
) -> Iterator[Pair]:
    """Yield `passes` times as many pairs, each with about half of its words from other pairs.

    A first word is swapped for a first, and a last for a last, which keeps capitals, full stops
    and silence where they belong. Pairs that are only listened to swap among themselves.
    """
    usable = (pair for pair in pairs if 1 < len(pair.text.split()) <= len(pair.units))
    for block in batched(usable, BLOCK):
        sentences = list(zip(block, cut_into_words(block, rng), strict=True))
        pools: dict[tuple[bool, bool, bool], list[Word]] = defaultdict(list)
        choices = []
        for pair, words in sentences:
            places = [(may_reply(pair), n == 0, n == len(words) - 1) for n in range(len(words))]
            for place, word in zip(places, words, strict=True):
                pools[place].append(word)
            choices.append([pools[place] for place in places])
        for number in rng.choices(range(len(block)), k=round(passes * len(block))):
            pair, words = sentences[number]
            words = [
                rng.choice(pool) if rng.random() < SWAPPED else word
                for word, pool in zip(words, choices[number], strict=True)
            ]
            if all(word.units for word in words):
                units = [unit for word in words for unit in word.units]
                units = [unit for unit, _ in groupby(units)] if deduplicate else units
                text = " ".join(word.text for word in words)
                yield pair._replace(listed_units=" ".join(map(str, units)), text=text)


def cut_into_words(pairs: tuple[Pair, ...], rng: random.Random) -> Iterator[list[Word]]:
    """Align each pair's words to its units, by an HMM with a state for each character.

    A pause goes with the word before it.
    """
    numbers = {" ": 0}

    def states(text: str) -> list[int]:
        # A letter on its own is said by its name, and not as it is in a word.
        words = ([f"({word})"] * 2 if len(word) == 1 else word for word in text.lower().split())
        letters = [letter for word in words for letter in (" ", *word)] + [" "]
        return [numbers.setdefault(letter, len(numbers)) for letter in letters]

    examples = [(states(pair.text), pair.units) for pair in pairs]
    share = LEARNED_UNITS / sum(len(units) for _, units in examples)
    num_units = 1 + max(max(units) for _, units in examples)
    aligner = Aligner([e for e in examples if rng.random() < share], len(numbers), num_units)
    for pair, (letters, units) in zip(pairs, examples, strict=True):
        spaces = np.flatnonzero(np.equal(letters, 0))[1:-1]
        ends = np.searchsorted(aligner.places(letters, units), spaces, side="right").tolist()
        spans = zip(pair.text.split(), [0, *ends], [*ends, len(units)], strict=True)
        yield [Word(text, units[start:end]) for text, start, end in spans]
