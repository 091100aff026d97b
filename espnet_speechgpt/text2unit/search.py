"""Beam search over a batch of texts."""

from itertools import groupby

import torch
from torch.nn.utils.rnn import pad_sequence

from espnet_speechgpt.text2unit.transformer import State, Transformer


@torch.inference_mode()
def beam_search(
    model: Transformer,
    texts: list[list[int]],
    limits: list[int],
    beam: int,
    deduplicated: bool = True,
) -> list[list[int] | None]:
    """For each text, the ended sequence with the best mean log-probability.

    None if no beam ended within its limit of units. The rest of the batch has no effect on it.
    """
    if model.advance is not None:
        limits = [limit + len(text) for limit, text in zip(limits, texts, strict=True)]
    device = model.units.weight.device
    pieces = pad_sequence(list(map(torch.tensor, texts)), batch_first=True).to(device)
    state = model.encode(pieces, torch.tensor(list(map(len, texts)), device=device))
    history = torch.full((len(texts) * beam, 1), model.end, device=device)
    scores = torch.full((len(texts), beam), -torch.inf, device=device)
    scores[:, 0] = 0  # the beams start alike, so only one may branch
    first_rows = beam * torch.arange(len(texts), device=device)[:, None]
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in texts]
    running = set(range(len(texts)))

    for length in range(max(limits) + 1):
        log_probs = model.decode(history[:, -1:], state)[:, 0].log_softmax(-1)
        if deduplicated:
            is_unit = history[:, -1] < (model.advance or model.end)
            log_probs[is_unit, history[is_unit, -1]] = -torch.inf
        _forbid_early_ends(log_probs, model, state)
        totals = scores[:, :, None] + log_probs.view(len(texts), beam, -1)
        ending = totals[:, :, model.end]
        among_best = ending.isfinite() & (ending >= totals.flatten(1).topk(beam).values[:, -1:])
        for text, row in among_best.nonzero().tolist():
            if text in running:
                mean = float(ending[text, row]) / (length + 1)
                ended[text].append((mean, history[text * beam + row, 1:].tolist()))

        scores, chosen = totals[:, :, : model.end].flatten(1).topk(beam)
        rows = (first_rows + chosen // model.end).flatten()
        history = torch.cat([history[rows], (chosen % model.end).view(-1, 1)], dim=1)
        state.reorder(rows)
        leading = (scores[:, 0] / (length + 1)).tolist()
        running = {
            text
            for text in running
            if length < limits[text] and not (ended[text] and max(ended[text])[0] >= leading[text])
        }
        if not running:
            break

    def units(tokens: list[int]) -> list[int]:
        tokens = [token for token in tokens if token != model.advance]
        return [unit for unit, _ in groupby(tokens)] if deduplicated else tokens

    return [units(max(hypotheses)[1]) if hypotheses else None for hypotheses in ended]


def _forbid_early_ends(log_probs: torch.Tensor, model: Transformer, state: State) -> None:
    """An aligned model ends on the text's last piece, and only there."""
    if state.places is not None:
        places = state.places.view(len(state.in_text), -1)
        at_last = (places + 1 >= state.in_text.sum(-1).view(-1, 1)).flatten()
        log_probs[at_last, model.advance] = log_probs[~at_last, model.end] = -torch.inf
