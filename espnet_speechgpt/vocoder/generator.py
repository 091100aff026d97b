"""Units and a voice in, durations and samples out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from espnet_speechgpt.corpus.audio import FRAME_SHIFT
from espnet_speechgpt.settings import construct
from espnet_speechgpt.vocoder.heads import HEADS, HiFiGANHead

MAX_DURATION = 250  # frames; bounds the audio that a badly trained predictor can ask for


class DurationPredictor(nn.Module):
    """Predicts log(1 + frames) for each unit."""

    reach = 2  # units on each side that have a say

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
        self.keep_pace = keep_pace
        self.units = nn.Embedding(num_units, unit_width)
        self.voices = nn.Embedding(num_voices, voice_width)
        self.duration_predictor = DurationPredictor(
            unit_width + voice_width, duration_channels, duration_dropout
        )
        self.duration_reach = self.duration_predictor.reach

    def embed(self, units: torch.Tensor, voices: torch.Tensor) -> torch.Tensor:
        """(batch, length) and (batch,) -> (batch, length, width), with the voice on every step."""
        voice = self.voices(voices)[:, None].expand(-1, units.shape[1], -1)
        return torch.cat([self.units(units), voice], dim=-1)

    def durations(self, units: torch.Tensor, voice: torch.Tensor) -> torch.Tensor:
        """Frames for each unit of one utterance."""
        mask = torch.ones_like(units, dtype=torch.bool)
        predicted = self.duration_predictor(self.embed(units[None], voice), mask[None])[0]
        return predicted.expm1().round().clamp(1, MAX_DURATION).long()

    def duration_loss(
        self, units: torch.Tensor, voices: torch.Tensor, durations: torch.Tensor
    ) -> torch.Tensor:
        """Of a batch whose padding has no duration."""
        mask = durations > 0
        predicted = self.duration_predictor(self.embed(units, voices), mask)[mask]
        wanted = durations[mask].log1p()
        if not self.keep_pace:
            return F.mse_loss(predicted, wanted)
        # That is least at the geometric mean, which hurries the speech. The gamma deviance is
        # least at the plain mean, and near there equals it.
        return 2 * ((wanted - predicted).expm1() - (wanted - predicted)).mean()


class UnitGenerator(UnitTiming):
    upsample_factor = FRAME_SHIFT  # ESPnet's own GAN-TTS task checks it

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
    ) -> None:
        if head not in HEADS:
            raise ValueError(f"unknown head {head!r}: use {' or '.join(HEADS)}")
        sizes = num_units, num_voices, unit_width, voice_width
        super().__init__(*sizes, duration_channels, duration_dropout, keep_pace)
        width = unit_width + voice_width
        self.head = construct(HEADS[head], head_conf or {}, "head_conf", width=width)
        self.frame_reach = self.head.reach

    def forward(self, frames: torch.Tensor, voices: torch.Tensor) -> torch.Tensor:
        """One unit a frame -> (batch, 1, samples)."""
        return self.head(self.embed(frames, voices).mT)


def settled[T: nn.Module](vocoder: T, dtype: torch.dtype) -> T:
    """Made ready for inference. Only a HiFi-GAN head is heavy enough to gain from `dtype`."""
    for head in [module for module in vocoder.modules() if isinstance(module, HiFiGANHead)]:
        head.settle(dtype)
    return vocoder.requires_grad_(False)


def speak_units(
    generator: Any, units: torch.Tensor, voice: torch.Tensor, durations: torch.Tensor | None = None
) -> dict[str, torch.Tensor]:
    """One utterance, as ESPnet's TTS models return it."""
    if len(units) == 0:
        return {"wav": units.new_zeros(0, dtype=torch.float32), "duration": units}
    if durations is None:
        durations = generator.durations(units, voice)
    samples = generator(units.repeat_interleave(durations)[None], voice)
    return {"wav": samples.view(-1).clamp(-1, 1), "duration": durations}
