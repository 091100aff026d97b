"""Splitting and counting words, also in the scripts that put no spaces between them."""

import math

import regex

_IDEOGRAPHIC = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_ALPHABETIC = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED = regex.compile(rf"[{_IDEOGRAPHIC}{_ALPHABETIC}]\p{{M}}*")  # one letter, with its marks
_IDEOGRAPH = regex.compile(f"[{_IDEOGRAPHIC}]")
_ALPHABETIC_RUN = regex.compile(f"[{_ALPHABETIC}]+")
CHARACTERS_A_WORD = 4  # roughly, in Thai and its neighbours


def split_words(text: str) -> list[str]:
    """The words of a text. In a script without spaces each letter is one, as for error rates."""
    return UNSPACED.sub(r" \g<0> ", text).split()


def count_words(text: str) -> int:
    """A Chinese or Japanese character counts as a word, and so do four of Thai or the like."""
    text = _ALPHABETIC_RUN.sub(lambda run: " x " * math.ceil(len(run[0]) / CHARACTERS_A_WORD), text)
    return sum(any(map(str.isalnum, word)) for word in _IDEOGRAPH.sub(" x ", text).split())


def characters(text: str) -> list[str]:
    return list("".join(text.split()))


METRICS = {"wer": split_words, "cer": characters}  # what each error rate counts
