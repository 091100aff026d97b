"""Cutting long texts where a reader would pause. Nothing is left out."""

import re
from collections.abc import Iterator
from itertools import pairwise

# Sentence ends, then clause ends, then spaces. Scripts without spaces need none after a stop.
_BREAKS = (r"(?<=[.!?…])\s+|(?<=[。！？।؟\n])", r"(?<=[,;:،])\s+|(?<=[，、；：])", r"\s+")


def split_text(text: str, characters: int) -> list[str]:
    """Pieces of at most `characters`: one if it fits, or else at least one for each sentence."""
    return [piece.strip() for piece in _split_text(text, max(1, characters), 0) if piece.strip()]


def _split_text(text: str, most: int, level: int) -> Iterator[str]:
    if len(text.strip()) <= most:
        yield text
    elif level == len(_BREAKS):
        yield from (text[start : start + most] for start in range(0, len(text), most))
    else:
        ends = [match.end() for match in re.finditer(_BREAKS[level], text)]
        start = 0
        for end, following in pairwise([*ends, len(text)]):
            if level == 0 or len(text[start:following].strip()) > most:
                yield from _split_text(text[start:end], most, level + 1)
                start = end
        yield from _split_text(text[start:], most, level + 1)
