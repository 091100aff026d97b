"""Error rates over a whole set: all the edits, divided by all the reference words."""

from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein


def words(text: str) -> list[str]:
    return text.split()


def characters(text: str) -> list[str]:
    return list("".join(text.split()))


METRICS = {"wer": words, "cer": characters}


def error_rate(
    references: Sequence[str], hypotheses: Sequence[str | None], split: Callable[[str], list[str]]
) -> float | None:
    """In percent, or None with nothing to compare to. A missing hypothesis is all deletions."""
    pairs = [(split(r), split(h or "")) for r, h in zip(references, hypotheses, strict=True)]
    total = sum(len(reference) for reference, _ in pairs)
    return 100 * sum(Levenshtein.distance(*pair) for pair in pairs) / total if total else None
