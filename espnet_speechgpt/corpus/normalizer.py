"""Normalising text without favouring a language, and without changing what it means."""

import re
import unicodedata
from functools import partial

from pydantic import Field, field_validator

from espnet_speechgpt.corpus.numbers import SIGN, base_language, spell_numbers
from espnet_speechgpt.settings import Settings

# NFKC would make 102 of 10², and 11⁄2 of 1½.
_EXPONENT = re.compile(r"(?<=\d)[⁻⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile(r"(\d?)([¼-¾⅐-⅞])")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)’(?=\w)")
_MINUS = re.compile(SIGN)
_MAYBE_PUNCTUATION = re.compile(
    # What is read aloud, or is part of a word or a number.
    rf"(?P<kept>{SIGN}|(?<=\d)[.,:/](?=\d)|(?<![\w.])\.(?=\d)|(?<=\w)'(?=\w)|(?<=[lL])·(?=[lL])"
    r"|[%‰&@]|#(?=\d))"
    r"|[^\w\s]|_"  # also matches symbols and combining marks
)
_DOTLESS_I = ("tr", "az")  # where I is the capital of ı
_nfkc = partial(unicodedata.normalize, "NFKC")


class Normalizer(Settings):
    """Applies NFKC, then `replace`, then the rest. Letters, marks and whole numbers stay."""

    replace: dict[str, str] = Field(default_factory=dict)  # regular expression: replacement
    lowercase: bool = True
    drop_punctuation: bool = True
    language: str | None = None  # a recipe sets it from the language's `code`

    @field_validator("replace")
    @classmethod
    def _compiles(cls, replace: dict[str, str]) -> dict[str, str]:
        for pattern, replacement in replace.items():
            try:
                re.sub(pattern, replacement, "")
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return replace

    def __call__(self, text: str) -> str:
        return self._folded(self.replaced(text))

    def spoken(self, text: str) -> str:
        """The normalised text with its numbers in words: the same for texts that sound the same."""
        return self._folded(spell_numbers(self.replaced(text), self.language))

    def to_read(self, text: str, normalized: bool) -> str:
        """What a model is given to read aloud: the text with its numbers in words."""
        if normalized:
            return self.spoken(text)
        return spell_numbers(_in_plain_digits(text), self.language).strip()

    def replaced(self, text: str) -> str:
        """The text after NFKC and `replace` alone."""
        text = _nfkc(_in_plain_digits(text))
        for pattern, replacement in self.replace.items():
            text = re.sub(pattern, replacement, text)
        return text

    def _folded(self, text: str) -> str:
        if self.lowercase:
            text = text.replace("I", "ı") if base_language(self.language) in _DOTLESS_I else text
            text = text.replace("İ", "i").lower()  # Python would give it a second dot
        if self.drop_punctuation:
            text = _MINUS.sub("-", _INNER_APOSTROPHE.sub("'", text))
            text = _MAYBE_PUNCTUATION.sub(_unless_punctuation, text)
        return " ".join(text.split())


def _in_plain_digits(text: str) -> str:
    text = _EXPONENT.sub(lambda power: f"^{_nfkc(power[0])}", text)
    return _VULGAR_FRACTION.sub(lambda parts: f"{parts[1]} {_nfkc(parts[2])}".lstrip(), text)


def _unless_punctuation(match: re.Match[str]) -> str:
    return " " if not match["kept"] and unicodedata.category(match[0])[0] == "P" else match[0]
