import numpy as np
import pytest
import torch

from espnet_speechgpt.engine import ctc_prefix
from espnet_speechgpt.engine.ctc_prefix import CtcPrefixScorer, options

SIZE, END, BLANK = 30, 28, 29


def peaked(ids, height):
    return height * torch.nn.functional.one_hot(torch.tensor(ids), SIZE).float()


def transcript(heard, recited, weight):
    """Decode with an LM that recites `recited`, whatever it has heard."""
    scorer, picked = CtcPrefixScorer(peaked(heard, 12), END, weight), []
    while END not in picked:
        logits = peaked([*recited, *[END] * 9], 8)[len(picked)]
        logits[BLANK] = -torch.inf
        _, token, scorer = options(logits, scorer, 1)[0]
        picked.append(token)
    return picked[:-1]


@pytest.mark.parametrize("weight, expected", [(0.05, [1, 9]), (0.8, [1, 2, 2, 25])])
def test_the_weight_decides_between_what_was_heard_and_what_the_lm_expects(weight, expected):
    heard = [BLANK, 1, 1, 2, BLANK, 2, 25, BLANK]
    assert transcript(heard, [1, 9], weight) == expected


def test_a_transcript_may_outgrow_its_frames():
    assert transcript([4], [4, 5, 6], 0.5) == [4, 5, 6]


@pytest.mark.filterwarnings("error")
def test_memory_that_the_scorer_leaves_unset_is_never_read(monkeypatch):
    class Dirty:
        """NumPy, where new arrays hold what makes `logaddexp` warn."""

        def __getattr__(self, name):
            return getattr(np, name)

        def ndarray(self, shape, dtype):
            return np.full(shape, np.nan, dtype)

    monkeypatch.setattr(ctc_prefix, "np", Dirty())
    assert transcript([1, 2, 3, BLANK, 4, 5], [1, 2, 3, 4, 5], 0.5) == [1, 2, 3, 4, 5]
