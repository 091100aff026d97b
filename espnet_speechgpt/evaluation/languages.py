"""The languages that the judge knows."""

from espnet_speechgpt.corpus.numbers import base_language

# Whisper's. transformers has them too, but takes seconds to import.
_CODES = """
af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi hr
ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc
pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi yi yo yue
zh
"""


def is_judged(code: str | None) -> bool:
    """Without a code, Whisper guesses the language."""
    return not code or base_language(code) in _CODES.split()
