"""How likely the LM finds given speech or text."""

from itertools import batched
from typing import NamedTuple

import torch

from espnet_speechgpt.inference.runner import Runner
from espnet_speechgpt.prompt.conversation import Task

WINDOW = 1024  # tokens; a longer sequence is scored in pieces that don't see each other
ROWS = 128  # whose logits exist at once


class Surprise(NamedTuple):
    nats: float
    tokens: int


def of_units(runner: Runner, units: list[int]) -> Surprise:
    """As unlabelled speech. Only the units and the markers compete for each place."""
    template, task = runner.template, Task.CONTINUATION
    vocabulary, opening = template.vocabulary, template.replies[task].opening
    among = range(vocabulary.unit_ids.start, vocabulary.size)
    return _of(runner, template.preamble(task).ids + opening, vocabulary.encode_units(units), among)


def of_text(runner: Runner, text: str) -> Surprise:
    """With no template. Only the backbone's own tokens compete, so new ones are no handicap."""
    vocabulary = runner.template.vocabulary
    ids, among = vocabulary.encode_words(text), range(vocabulary.unit_ids.start)
    return _of(runner, vocabulary.layout.start, ids, among)


@torch.inference_mode()
def _of(runner: Runner, start: list[int], ids: list[int], among: range) -> Surprise:
    nats, tokens = 0.0, 0
    for piece in batched(ids, min(WINDOW, runner.max_positions - len(start))):
        context, scored = (start, list(piece)) if start else (list(piece[:1]), list(piece[1:]))
        if not scored:
            continue
        cache = runner.new_cache(1)
        states = torch.cat([cache.read([context])[0][-1:], cache.read([scored])[0][:-1]])
        targets = torch.tensor(scored) - among.start
        for part, wanted in zip(states.split(ROWS), targets.split(ROWS), strict=True):
            logits = runner.logits(part, among.start)[:, : len(among)]
            nats += float(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))
        tokens += len(scored)
    return Surprise(nats, tokens)
