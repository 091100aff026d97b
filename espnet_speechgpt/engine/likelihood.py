"""How likely the LM finds given speech or text."""

from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import torch

from espnet_speechgpt.engine.runner import ModelRunner, Runner
from espnet_speechgpt.model.frozen.lm import FrozenLM
from espnet_speechgpt.prompt.conversation import Task

WINDOW = 1024  # tokens; a longer sequence is scored in pieces that don't see each other
ROWS = 128  # whose logits exist at once


class NegativeLogLikelihood(NamedTuple):
    nats: float
    tokens: int


def of_units(runner: ModelRunner, units: list[int]) -> NegativeLogLikelihood:
    """The NLL of units as unlabelled speech. Only the units and the markers compete."""
    template, task = runner.template, Task.CONTINUATION
    vocabulary, opening = template.vocabulary, template.replies[task].opening
    among = range(vocabulary.unit_ids.start, vocabulary.size)
    return _of(runner, template.preamble(task).ids + opening, vocabulary.encode_units(units), among)


def of_text(runner: ModelRunner | Runner[FrozenLM], text: str) -> NegativeLogLikelihood:
    """The NLL of plain text. Only the backbone's own tokens compete, so new ones cost nothing."""
    if not isinstance(runner, ModelRunner):
        return _of(runner, [], runner.lm.chat.encode_text(text), range(runner.lm.chat.size))
    vocabulary = runner.template.vocabulary
    ids, among = vocabulary.encode_words(text), range(vocabulary.unit_ids.start)
    return _of(runner, vocabulary.layout.start, ids, among)


@torch.inference_mode()
def _of(runner: Any, start: list[int], ids: list[int], among: range) -> NegativeLogLikelihood:
    nats, tokens = 0.0, 0
    head = partial(runner.logits, speech_only=True) if among.start else runner.logits
    for piece in batched(ids, min(WINDOW, runner.lm.context_length - len(start))):
        context, scored = (start, list(piece)) if start else (list(piece[:1]), list(piece[1:]))
        if not scored:
            continue
        (states,) = runner.run([runner.backend.new_cache()], [context + scored])
        states = states[len(context) - 1 : -1]
        targets = torch.tensor(scored, device=states.device) - among.start
        for part, labels in zip(states.split(ROWS), targets.split(ROWS), strict=True):
            logits = head(part)[:, : len(among)]
            nats += float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"))
        tokens += len(scored)
    return NegativeLogLikelihood(nats, tokens)
