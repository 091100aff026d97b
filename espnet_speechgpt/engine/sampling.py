"""Drawing a reply's next token. The LM's device picks the candidates, for all requests at once."""

import secrets
import sys

import torch

from espnet_speechgpt.engine.scheduler import Output
from espnet_speechgpt.zoo.manifest import Sampling

GREEDY_BELOW = 1e-6  # a far smaller temperature rounds to 0, and dividing by it gives NaN


class Sampler:
    """One reply's. Its generator is on the CPU, so that no neighbour or device changes a draw."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._is_greedy = sampling, sampling.temperature < GREEDY_BELOW
        self.top = 1 if self._is_greedy else sampling.top_k or sys.maxsize  # for a `Head`
        seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        self._generator = torch.Generator().manual_seed(seed)

    def __call__(self, output: Output) -> int:
        assert output.ids is not None
        (top,), (ids,) = output.logits, output.ids
        if self._is_greedy:
            return int(ids[0])
        probabilities = ((top - top[0]) / self._sampling.temperature).softmax(0)
        probabilities[1:][probabilities.cumsum(0)[:-1] >= self._sampling.top_p] = 0
        return int(ids[torch.multinomial(probabilities, 1, generator=self._generator)])
