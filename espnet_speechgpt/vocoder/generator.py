"""Units and a voice in, durations and samples out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from espnet_speechgpt.settings import construct
from espnet_speechgpt.tokenizer.codebook import HOP_LENGTH
from espnet_speechgpt.vocoder.heads import HEADS, HiFiGANHead

MAX_DURATION = 250  # frames; bounds the audio that a badly trained predictor can ask for


class DurationPredictor(nn.Module):
    """Predicts log(1 + frames) for each unit."""

    receptive_field = 2  # units on each side that have a say

    def __init__(self, width: int, channels: int = 128, dropout: float = 0.2) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(n, channels, 3, padding=1) for n in (width, channels))
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in self.convs)
        self.dropout = nn.Dropout(dropout)
        self.proj = nn.Linear(channels, 1)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """(batch, units, width) -> (batch, units). `mask` is false on padding."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(conv((x * mask[..., None]).mT).relu().mT))
        return self.proj(x)[..., 0].float()


class UnitTiming(nn.Module):
    """The embeddings, and the durations that they give."""

    def __init__(
        self,
        num_units: int,
        num_voices: int,
        unit_width: int = 128,
        voice_width: int = 128,
        duration_channels: int = 128,
        duration_dropout: float = 0.2,
        keep_pace: bool = True,
    ) -> None:
        super().__init__()
        self.keep_pace, self.max_duration = keep_pace, MAX_DURATION
        self.units = nn.Embedding(num_units, unit_width)
        self.voices = nn.Embedding(num_voices, voice_width)
        self.duration_predictor = DurationPredictor(
            unit_width + voice_width, duration_channels, duration_dropout
        )
        self.duration_receptive_field = self.duration_predictor.receptive_field

    def embed(self, units: torch.Tensor, voices: torch.Tensor) -> torch.Tensor:
        """(batch, length) and (batch,) -> (batch, length, width), with the voice on every step."""
        voice = self.voices(voices)[:, None].expand(-1, units.shape[1], -1)
        return torch.cat([self.units(units), voice], dim=-1)

    def durations(self, units: torch.Tensor, voice: torch.Tensor) -> torch.Tensor:
        """Frames for each unit of one utterance."""
        mask = torch.ones_like(units, dtype=torch.bool)
        predicted = self.duration_predictor(self.embed(units[None], voice), mask[None])[0]
        return predicted.expm1().round().clamp(1, self.max_duration).long()

    def duration_loss(
        self, units: torch.Tensor, voices: torch.Tensor, durations: torch.Tensor
    ) -> torch.Tensor:
        """The mean loss over a batch of (batch, units), in which padding has the duration 0."""
        mask = durations > 0
        predicted = self.duration_predictor(self.embed(units, voices), mask)[mask]
        target = durations[mask].log1p()
        if not self.keep_pace:
            return F.mse_loss(predicted, target)
        # That is least at the geometric mean, which hurries the speech. The gamma deviance is
        # least at the plain mean, and near there equals it.
        return 2 * ((target - predicted).expm1() - (target - predicted)).mean()


class UnitGenerator(UnitTiming):
    """Units to samples. A training takes `hop_length` and `deduplicated` from its data."""

    def __init__(
        self,
        num_units: int,
        num_voices: int,
        unit_width: int = 128,
        voice_width: int = 128,
        head: str = "hifigan",
        head_conf: dict[str, Any] | None = None,
        duration_channels: int = 128,
        duration_dropout: float = 0.2,
        keep_pace: bool = True,
        hop_length: int = HOP_LENGTH,
        deduplicated: bool = True,
    ) -> None:
        if head not in HEADS:
            raise ValueError(f"unknown head {head!r}: use {' or '.join(HEADS)}")
        sizes = num_units, num_voices, unit_width, voice_width
        super().__init__(*sizes, duration_channels, duration_dropout, keep_pace)
        self.upsample_factor = hop_length  # as ESPnet's own GAN-TTS task calls it
        self.max_duration = MAX_DURATION if deduplicated else 1
        shape = {"width": unit_width + voice_width, "hop_length": hop_length}
        self.head = construct(HEADS[head], head_conf or {}, "head_conf", **shape)
        self.frame_receptive_field = self.head.receptive_field

    def forward(self, frames: torch.Tensor, voices: torch.Tensor) -> torch.Tensor:
        """One unit a frame -> (batch, 1, samples)."""
        return self.head(self.embed(frames, voices).mT)


def for_inference[T: nn.Module](vocoder: T, dtype: torch.dtype) -> T:
    """Freeze the vocoder. Only a HiFi-GAN head is heavy enough to gain from `dtype`."""
    for head in [module for module in vocoder.modules() if isinstance(module, HiFiGANHead)]:
        head.prepare_for_inference(dtype)
    return vocoder.requires_grad_(False)
