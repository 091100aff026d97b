"""Heads turn (batch, width, frames) into (batch, 1, frames * hop_length) samples.

A head's `receptive_field` is how many frames on each side have a say in one frame's samples.
"""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import weight_norm

from espnet_speechgpt.tokenizer.codebook import HOP_LENGTH

SLOPE = 0.1


class _Conv(nn.Conv1d):
    """Runs as a 2-D convolution, which keeps channels last in memory. Narrow layers gain most."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        padding, dilation = (0, int(self.padding[0])), (1, self.dilation[0])
        weight = self.weight[:, :, None]
        return F.conv2d(x[:, :, None], weight, self.bias, 1, padding, dilation)[:, :, 0]


class _Upsample(nn.ConvTranspose1d):
    """A transposed 1-D convolution that runs as a 2-D one, as `_Conv` does."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        stride, padding = (1, self.stride[0]), (0, int(self.padding[0]))
        weight = self.weight[:, :, None]
        return F.conv_transpose2d(x[:, :, None], weight, self.bias, stride, padding)[:, :, 0]


def _same_length_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> Any:
    padding = dilation * (kernel - 1) // 2
    return weight_norm(_Conv(inputs, outputs, kernel, dilation=dilation, padding=padding))


def _activated(x: torch.Tensor, length: int, slope: float = SLOPE) -> torch.Tensor:
    """A leaky ReLU, with zeros after `length`, as a convolution's own padding would be."""
    x = F.leaky_relu(x, slope)
    if length < x.shape[2]:
        x[..., length:] = 0
    return x


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(
            _same_length_conv(channels, channels, kernel, dilation) for dilation in dilations
        )
        self.convs2 = nn.ModuleList(
            _same_length_conv(channels, channels, kernel) for _ in dilations
        )

    def forward(self, x: torch.Tensor, length: int) -> torch.Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            x = x + plain(_activated(dilated(_activated(x, length)), length))
        return x


def check_upsampling(rates: Sequence[int], kernels: Sequence[int], hop_length: int) -> None:
    if math.prod(rates) != hop_length:
        raise ValueError(f"the upsampling rates must multiply to {hop_length}, not {list(rates)}")
    for rate, kernel in zip(rates, kernels, strict=True):
        if kernel < rate or (kernel - rate) % 2:
            raise ValueError(f"kernel {kernel} must exceed its rate {rate} by an even number")


def hifigan_receptive_field(
    rates: Sequence[int],
    kernels: Sequence[int],
    residual_kernels: Sequence[int],
    dilations: Sequence[int],
    outer_kernel: int = 7,
) -> int:
    residual = max(residual_kernels) // 2 * (sum(dilations) + len(dilations))
    levels = zip(rates, kernels, accumulate(rates, operator.mul), strict=True)
    between = sum(((kernel + rate) // 2 + residual) / steps for rate, kernel, steps in levels)
    return math.ceil(outer_kernel // 2 * (1 + 1 / math.prod(rates)) + between)


class HiFiGANHead(nn.Module):
    """The paper's generator. ESPnet's can't be used: it insists on kernel = 2 x stride."""

    def __init__(
        self,
        width: int,
        channels: int = 512,
        rates: Sequence[int] = (5, 4, 4, 2, 2),
        kernels: Sequence[int] = (11, 8, 8, 4, 4),
        residual_kernels: Sequence[int] = (3, 7, 11),
        dilations: Sequence[int] = (1, 3, 5),
        hop_length: int = HOP_LENGTH,
    ) -> None:
        super().__init__()
        check_upsampling(rates, kernels, hop_length)
        if channels < 2 ** len(rates):
            raise ValueError("channels must survive halving at each of the rates")
        self.conv_pre = _same_length_conv(width, channels, 7)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        for rate, kernel in zip(rates, kernels, strict=True):
            up = _Upsample(channels, channels // 2, kernel, rate, (kernel - rate) // 2)
            channels //= 2
            self.ups.append(weight_norm(up))
            self.resblocks.extend(_ResidualBlock(channels, k, dilations) for k in residual_kernels)
        self.conv_post = _same_length_conv(channels, 1, 7)
        self._rates = rates
        self.receptive_field = hifigan_receptive_field(rates, kernels, residual_kernels, dilations)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        length = x.shape[2]
        if not self.training:  # a CPU builds a kernel for each length, which can outlast running it
            x = F.pad(x.mT, (0, 0, 0, -length % max(32, 1 << length.bit_length() >> 3))).mT
        x = self.conv_pre(x.to(self.conv_pre.bias.dtype))
        count = len(self.resblocks) // len(self.ups)
        for level, up in enumerate(self.ups):
            x, length = up(_activated(x, length)), length * self._rates[level]
            first, *others = (self.resblocks[level * count + n](x, length) for n in range(count))
            x = sum(others, first) / count
        return self.conv_post(_activated(x.float(), length, 0.01))[..., :length].float().tanh()

    def prepare_for_inference(self, dtype: torch.dtype) -> None:
        """Fold the weight norms, and cast all but the last layer to `dtype`."""
        for layer in [layer for layer in self.modules() if parametrize.is_parametrized(layer)]:
            parametrize.remove_parametrizations(layer, "weight")
            layer.to(torch.float32 if layer is self.conv_post else dtype)


class _MixingBlock(nn.Module):
    def __init__(self, channels: int, scale: float) -> None:
        super().__init__()
        self.over_time = nn.Conv1d(channels, channels, 5, padding=2, groups=channels)
        self.over_channels = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 3 * channels),
            nn.GELU(),
            nn.Linear(3 * channels, channels),
        )
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # (batch, frames, channels)
        return x + self.scale * self.over_channels(self.over_time(x.mT).mT)


class ISTFTHead(nn.Module):
    """Stays at the frame rate and predicts spectra, which a CPU learns much sooner."""

    def __init__(
        self,
        width: int,
        channels: int = 192,
        layers: int = 4,
        n_fft: int = 640,
        hop_length: int = HOP_LENGTH,
    ) -> None:
        super().__init__()
        self._step = math.gcd(hop_length, 160)  # samples between spectra
        self._spectra = hop_length // self._step  # in a frame
        self.first = nn.Conv1d(width, channels, 5, padding=2)
        self.blocks = nn.Sequential(*(_MixingBlock(channels, 1 / layers) for _ in range(layers)))
        self.last = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, self._spectra * (n_fft + 2))
        )
        self.window = nn.Buffer(torch.hann_window(n_fft), persistent=False)
        self.receptive_field = 2 + 2 * layers + math.ceil(n_fft / 2 / hop_length)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, _, frames = x.shape
        spectra = self.last(self.blocks(self.first(x).mT)).float()
        log_magnitude, phase = spectra.view(batch, frames * self._spectra, 2, -1).unbind(2)
        magnitude = (log_magnitude - 2).clamp(max=5).exp()  # start near the loudness of speech
        return torch.istft(
            torch.complex(magnitude * phase.cos(), magnitude * phase.sin()).mT,
            n_fft=len(self.window),
            hop_length=self._step,
            window=self.window,
            length=frames * self._spectra * self._step,
        )[:, None]


HEADS: dict[str, type[nn.Module]] = {"hifigan": HiFiGANHead, "istft": ISTFTHead}
