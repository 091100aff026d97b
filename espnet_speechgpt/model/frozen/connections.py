"""What passes between the speech layers and the LLM beside text. Both start at zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from espnet_speechgpt.model.frozen.input_layers import Heard
from espnet_speechgpt.prompt.letters import Alphabet, nearest_offsets


class Written(NamedTuple):
    """A text, and if the LLM wrote it, the state at each of its tokens."""

    text: str
    ends: Sequence[int] = ()  # of each token, in characters
    states: torch.Tensor = torch.zeros(0)  # (tokens, width)


class Connections(nn.Module):
    def __init__(self, input_width: int, llm_width: int, output_width: int) -> None:
        super().__init__()
        self.heard = nn.Linear(input_width, llm_width, bias=False)
        self.written = nn.Linear(llm_width, output_width, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def into_llm(
        self, heard: Heard, alphabet: Alphabet, transcript: str, spans: list[tuple[int, int]]
    ) -> torch.Tensor:
        """(tokens, width), to add to embeddings: the mean state of each token's frames.

        `spans` are in characters of `transcript`. A token outside it gets nothing.
        """
        letters, frames = heard.greedy(alphabet)
        shares = torch.zeros(len(spans), len(heard.states))
        places = nearest_offsets(transcript.lower(), letters) if letters else []
        for row, (start, stop) in zip(shares, spans, strict=True):
            if own := places[max(0, start) : max(0, stop)]:
                first, last = frames[own[0]], frames[own[-1]] + 1
                row[first:last] = 1 / (last - first)
        # Where the letters are sure, the transcript says it all, and the LLM is best left alone.
        doubt = 1 - heard.logits.softmax(1).amax(1, keepdim=True)
        pooled = shares.to(heard.states) @ (doubt * heard.states)
        return self.heard(pooled) / pooled.shape[1] ** 0.5

    def from_llm(self, written: Written, said: str) -> torch.Tensor:
        """(letters, width), to add to the letters of `said`: the state of each one's token."""
        tokens = np.searchsorted(written.ends, nearest_offsets(said, written.text.lower()), "right")
        states = written.states.to(self.written.weight)
        added = self.written(F.rms_norm(states, states.shape[1:])) / states.shape[1] ** 0.5
        return added[torch.from_numpy(tokens.clip(max=len(states) - 1))]
