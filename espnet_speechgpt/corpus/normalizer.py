"""Normalising and measuring text without favouring a language."""

import re
import unicodedata

from pydantic import Field, field_validator

from espnet_speechgpt.settings import Settings

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
_KANA_OR_HAN = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_MAYBE_PUNCTUATION = re.compile(r"[^\w\s]|_")  # also matches symbols and combining marks


class Normalizer(Settings):
    """Applies NFKC, then `replace`, then the rest. Letters, marks and inner apostrophes stay."""

    replace: dict[str, str] = Field(default_factory=dict)  # regular expression: replacement
    lowercase: bool = True
    drop_punctuation: bool = True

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
        text = unicodedata.normalize("NFKC", text)
        for pattern, replacement in self.replace.items():
            text = re.sub(pattern, replacement, text)
        if self.lowercase:
            text = text.lower()
        if self.drop_punctuation:
            parts = _INNER_APOSTROPHE.split(text)
            text = "'".join(_MAYBE_PUNCTUATION.sub(_unless_punctuation, part) for part in parts)
        return " ".join(text.split())


def _unless_punctuation(found: re.Match[str]) -> str:
    return " " if unicodedata.category(found[0]).startswith("P") else found[0]


def count_words(text: str) -> int:
    """Chinese and Japanese have no spaces, so each of their characters counts as a word."""
    return sum(any(map(str.isalnum, word)) for word in _KANA_OR_HAN.sub(" x ", text).split())
