"""How two texts are compared: the form that they are scored in, and whether one holds the other."""

import re

from whisper_normalizer.english import EnglishTextNormalizer

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.corpus.numbers import SIGN, base_language
from espnet_speechgpt.corpus.words import split_words

_BRACKETS = str.maketrans("()[]<>", " " * 6)


class Comparer:
    """English goes through Whisper's normaliser, as in published figures, which writes numbers in
    digits. Other languages go through our own, with numbers in words. So does English where the
    settings ask for case or punctuation to be scored.
    """

    def __init__(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        is_standard = normalizer.lowercase and normalizer.drop_punctuation
        self.is_whispers = is_standard and base_language(normalizer.language) == "en"
        self._whispers = EnglishTextNormalizer(compat="whisper") if self.is_whispers else None

    def normalize(self, text: str) -> str:
        if not self._whispers:
            return self._normalizer.spoken(text)
        return self._as_whisper(self._normalizer.replaced(text))

    def equal(self, text: str, answer: str) -> bool:
        return self._answer_words(text) == self._answer_words(answer)

    def holds(self, text: str, answer: str) -> bool:
        """Whether `text` has `answer` as full words: "no" is not in "Norway", nor "5" in "3.5"."""
        if self._whispers:
            return _is_part(self._answer_words(answer), self._answer_words(text))
        # Spelled out, 3.5 would hold a five, so the text's numbers are only ever matched whole.
        words, spoken = split_words(self._normalizer(text)), self._answer_words(answer)
        return (
            _is_part(split_words(self._normalizer(answer)), words)
            or _is_part(spoken, words)
            or (bool(spoken) and spoken in map(self._answer_words, words))
        )

    def _answer_words(self, text: str) -> list[str]:
        """An answer's normalised words, with those in brackets, which Whisper's would drop."""
        if not self._whispers:
            return split_words(self.normalize(text))
        return self._as_whisper(self._normalizer.replaced(text).translate(_BRACKETS)).split()

    def _as_whisper(self, text: str) -> str:
        assert self._whispers
        # It knows neither a curly apostrophe nor a minus sign, only the word.
        return " ".join(self._whispers(re.sub(SIGN, "minus ", text).replace("’", "'")).split())


def _is_part(part: list[str], words: list[str]) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(words)} "
