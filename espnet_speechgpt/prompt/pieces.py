"""Cutting texts where a reader would pause. Nothing is left out."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from espnet_speechgpt.corpus.words import count_words

# Sentence ends, then clause ends, then spaces. Scripts without spaces need none after a stop.
_BREAKS = (r"(?<=[.!?…])\s+|(?<=[。！？।؟\n])", r"(?<=[,;:،])\s+|(?<=[，、；：])", r"\s+")
_PAUSE = re.compile(
    r"""[.!?…,;:،؟।]["'”’)]*\s+|[。！？，、；：][」』”）]*\s*|\n\s*"""  # closing quotes stay behind
)
_ABBREVIATION = re.compile(r"(\b([A-Za-z]|[DJMS]r|Mr?s|Mt|St|Prof|vs)|^\s*\d+)\.\s+$")
_NO_SPACE_AFTER = re.compile(r"[。！？，、；：][」』”）]*$")
MIN_CLAUSE_WORDS = 2  # a word alone, as in a list, is spoken with its neighbours
MAX_CLAUSE_CHARACTERS = 120  # bounds the wait for speech where punctuation is sparse


def split_clauses(text: str) -> list[str]:
    """The parts of an answer that an interleaved reply writes and speaks in turn."""
    parts, start = [], 0
    for pause in _PAUSE.finditer(text):
        part, rest = text[start : pause.end()], text[pause.end() :][:MAX_CLAUSE_CHARACTERS]
        long_enough = min(map(count_words, (part, rest))) >= MIN_CLAUSE_WORDS
        if long_enough and not _ABBREVIATION.search(part):
            parts.append(part)
            start = pause.end()
    parts.append(text[start:])
    return [clause for part in parts for clause in split_text(part, MAX_CLAUSE_CHARACTERS)]


def settled_words(start: str) -> str:
    """The words of a first clause that will be read as they are, whatever follows `start`."""
    line = start[: MAX_CLAUSE_CHARACTERS // 2].partition("\n")[0]
    words = list(re.finditer(r"\S+(?=\s)", line))
    # A clause may end at a mark, and "$5" may be read otherwise before "million".
    while not all(word[0].replace("'", "").isalpha() for word in words[-MIN_CLAUSE_WORDS:]):
        words.pop()
    return start[: words[-1].end()] if words else ""


def join_clauses(clauses: Iterable[str]) -> str:
    text = ""
    for clause in filter(None, clauses):
        text += clause if not text or _NO_SPACE_AFTER.search(text[-4:]) else f" {clause}"
    return text


def split_text(text: str, characters: int, read: Callable[[str], str] = str.strip) -> list[str]:
    """Pieces of at most `characters`: one if it fits, or else at least one for each sentence.

    `read` rewrites each sentence or clause, and may make it longer or take its punctuation.
    """
    limit, pieces = max(1, characters), list[str]()
    for piece in _split_text(text, limit, 0, deepest=2):
        pieces += _split_text(read(piece), limit, 0)
    return [piece.strip() for piece in pieces if piece.strip()]


def _split_text(text: str, limit: int, level: int, deepest: int | None = None) -> Iterator[str]:
    if len(text.strip()) <= limit or level == deepest:
        yield text
    elif level == len(_BREAKS):
        yield from (text[start : start + limit] for start in range(0, len(text), limit))
    else:
        ends = [match.end() for match in re.finditer(_BREAKS[level], text)]
        start = 0
        for end, following in pairwise([*ends, len(text)]):
            if level == 0 or len(text[start:following].strip()) > limit:
                yield from _split_text(text[start:end], limit, level + 1, deepest)
                start = end
        yield from _split_text(text[start:], limit, level + 1, deepest)
