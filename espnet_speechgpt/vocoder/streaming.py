"""Vocoding speech while its units still arrive, with the samples that the whole would give."""

from typing import cast

import numpy as np
import torch

from espnet_speechgpt.vocoder.generator import UnitGenerator


class VocoderStream:
    """Vocodes one utterance as it grows. Each call runs its new part and receptive field."""

    def __init__(self, generator: UnitGenerator, voice: int) -> None:
        self._generator = generator
        self._voice = torch.tensor([voice], device=next(generator.parameters()).device)
        self._frames = self._voice.new_zeros(0)  # the unit of each
        self._timed = 0  # units that have their frames
        self._sent = 0  # frames that have their samples
        self.frame_lookahead = cast(int, generator.frame_receptive_field)
        # The most units that a unit's audio waits for, as each lasts a frame or more.
        self.lookahead = generator.duration_receptive_field + self.frame_lookahead

    @torch.inference_mode()
    def advance(self, units: list[int], last: bool) -> np.ndarray:
        """Given all the units so far, the samples that no later unit can change."""
        self._time(units, last)
        return self.advance_frames(self._frames, last)

    @torch.inference_mode()
    def advance_frames(self, frames: torch.Tensor, last: bool) -> np.ndarray:
        """The same, given a unit for each frame so far."""
        self._frames = frames
        ready = len(self._frames) - (0 if last else self.frame_lookahead)
        if ready <= self._sent:
            return np.zeros(0, np.float32)
        first = max(0, self._sent - self.frame_lookahead)
        samples = self._generator(self._frames[None, first:], self._voice)
        by_frame = samples.view(len(self._frames) - first, -1)
        new, self._sent = by_frame[self._sent - first : ready - first], ready
        return new.flatten().clamp(-1, 1).cpu().numpy()

    def _time(self, units: list[int], last: bool) -> None:
        receptive_field = self._generator.duration_receptive_field
        ready = len(units) - (0 if last else receptive_field)
        if ready > self._timed:
            first = max(0, self._timed - receptive_field)
            window = self._voice.new_tensor(units[first:])
            new = slice(self._timed - first, ready - first)
            durations = self._generator.durations(window, self._voice)[new]
            self._frames = torch.cat([self._frames, window[new].repeat_interleave(durations)])
            self._timed = ready
