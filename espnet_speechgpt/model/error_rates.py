"""WER and CER as a validation's statistics."""

from collections.abc import Sequence

import torch
from rapidfuzz.distance import Levenshtein

from espnet_speechgpt.corpus.words import METRICS


def error_rates(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, torch.Tensor]:
    """Each rate in percent, with its count of words or characters, by which `Means` weighs it."""
    stats = {}
    for name, split in METRICS.items():
        wanted, found = (list(map(split, texts)) for texts in (references, hypotheses))
        if count := sum(map(len, wanted)):
            stats[name] = torch.tensor(100 * sum(map(Levenshtein.distance, wanted, found)) / count)
            stats[f"count_{name}"] = torch.tensor(count)
    return stats
