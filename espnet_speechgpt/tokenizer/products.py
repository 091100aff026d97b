"""An encoder's linear layers and convolutions, with their weights laid out once for the device."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F

from espnet_speechgpt.devices import has_avx2

ONEDNN = torch.ops.mkldnn
_GELU: tuple = "gelu", [], "none"  # what oneDNN applies to a product
_PLAIN: tuple = "none", [], ""
_PIECE = 64  # frames

type Step = Callable[[torch.Tensor], torch.Tensor]  # (time, channels) in and out


class Products:
    """By torch's own routines, as for a GPU. Results are in `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    @property
    def exact(self) -> "Products":
        """For the few layers that integers would harm."""
        return self

    def linear(self, weight: torch.Tensor, bias: Any, gelu: bool = False) -> Step:
        weight, bias = weight.to(self.dtype), bias if bias is None else bias.to(self.dtype)
        after = F.gelu if gelu else torch.nn.Identity()
        return lambda x: after(F.linear(x.to(self.dtype), weight, bias))

    def convolution(self, conv: Any, gelu: bool) -> Step:
        """Unpadded, as a product with each window's samples in one row."""
        linear = self.linear(conv.weight.mT.flatten(1), conv.bias, gelu)
        return lambda x: linear(_windows(x, conv))

    def position(self, conv: Any) -> Step:
        """The positional convolution, with its GELU."""
        weight, bias = conv.weight.to(self.dtype), conv.bias.to(self.dtype)
        options = {"padding": conv.padding, "groups": conv.groups}
        return lambda x: F.gelu(F.conv1d(x.T[None], weight, bias, **options)[0].T[: len(x)])

    def attention(self, q: Any, k: Any, v: Any, mask: torch.Tensor) -> torch.Tensor:
        """Each is (heads, time, width). `mask` is (time,), to add."""
        return F.scaled_dot_product_attention(q[None], k[None], v[None], mask[None])[0]


class OneDnn(Products):
    """For a CPU. oneDNN builds a kernel for every shape, so callers round their lengths."""

    def linear(self, weight: torch.Tensor, bias: Any, gelu: bool = False) -> Step:
        weight = ONEDNN._reorder_linear_weight(weight.to(self.dtype), 256)
        after = _GELU if gelu else _PLAIN
        return lambda x: ONEDNN._linear_pointwise(x.to(self.dtype), weight, bias, *after)

    def convolution(self, conv: Any, gelu: bool, length: int = 256) -> Step:
        shape, after = ([0, 0], [1, conv.stride[0]], [1, 1], conv.groups), _GELU if gelu else _PLAIN
        weight, typical = conv.weight[:, :, None].to(self.dtype), [1, conv.in_channels, 1, length]
        weight, bias = ONEDNN._reorder_convolution_weight(weight, *shape, typical), conv.bias

        def convolve(x: torch.Tensor) -> torch.Tensor:
            image = x[None, None].permute(0, 3, 1, 2)
            return ONEDNN._convolution_pointwise(image, weight, bias, *shape, *after)[0, :, 0].T

        return convolve

    def position(self, conv: Any) -> Step:
        """In pieces of one length, so that oneDNN lays it out once."""
        width = conv.kernel_size[0]
        convolve = OneDnn.convolution(self, conv, True, _PIECE + width - 1)

        def embed(x: torch.Tensor) -> torch.Tensor:
            padded = F.pad(x, (0, 0, width // 2, _PIECE + width))
            pieces = (padded[start:][: _PIECE + width - 1] for start in range(0, len(x), _PIECE))
            return torch.cat(list(map(convolve, pieces)))[: len(x)]

        return embed

    def attention(self, q: Any, k: Any, v: Any, mask: torch.Tensor) -> torch.Tensor:
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        return torch.baddbmm(mask, q, k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1) @ v


class Int8(OneDnn):
    """Products of integers, with a scale for each frame and each output. The rest is float32.

    A Hadamard rotation of both sides spreads their outliers, which leaves a third of the error.
    """

    # Weights have 7 bits: without VNNI, two products are added in 16, and must not overflow.
    LARGEST_WEIGHT, ZERO = 63, 128

    def __init__(self) -> None:
        super().__init__(torch.float32)

    @property
    def exact(self) -> Products:
        return OneDnn(self.dtype)

    attention = Products.attention  # in float32, the flash kernel wins

    def linear(self, weight: torch.Tensor, bias: Any, gelu: bool = False) -> Step:
        product = self._product(_rotated(weight), bias, gelu)
        return lambda x: product(_rotated(x))

    def convolution(self, conv: Any, gelu: bool, length: int = 256) -> Step:
        product = self._product(_rotated(conv.weight.mT).flatten(1), conv.bias, gelu)
        return lambda x: product(_windows(_rotated(x), conv))

    def _product(self, weight: torch.Tensor, bias: Any, gelu: bool) -> Step:
        scales = (weight.abs().amax(1) / self.LARGEST_WEIGHT).clamp(min=1e-30)
        packed = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round().char(), None)
        bias = torch.zeros(len(weight)) if bias is None else bias
        rest = packed, scales, torch.zeros(len(weight), dtype=torch.long), None, 1.0, 0, self.dtype
        zero = torch.tensor(self.ZERO + 0.5)  # the half rounds, as a cast cuts off

        def product(x: torch.Tensor) -> torch.Tensor:
            largest = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True))
            step = largest.clamp_(min=1e-30) / 127
            levels = torch.addcmul(zero, x, step.reciprocal()).short().byte()  # faster than at once
            sums = torch.ops.onednn.qlinear_pointwise(levels, 1.0, self.ZERO, *rest, *_PLAIN)
            torch.addcmul(bias, sums, step, out=sums)
            return F.gelu(sums) if gelu else sums

        return product


def _windows(x: torch.Tensor, conv: Any) -> torch.Tensor:
    """(time, channels) -> (windows, width x channels)."""
    return x.flatten().unfold(0, conv.kernel_size[0] * x.shape[1], conv.stride[0] * x.shape[1])


def _rotated(x: torch.Tensor) -> torch.Tensor:
    size = math.gcd(x.shape[-1], 32)
    return (x.reshape(-1, size) @ _hadamard(size)).view(x.shape)


@cache
def _hadamard(size: int) -> torch.Tensor:
    """Its rows have random signs, or an offset that all channels share would gather in one."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1], [1, -1]]))
    signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return matrix * signs / size**0.5


def products_for(device: torch.device, dtype: torch.dtype) -> Products | None:
    """The fast ones for a device and a precision, if there are any. float32 is left as it is."""
    if device.type == "cuda":
        return None if dtype == torch.float32 else Products(dtype)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return None
    if dtype == torch.bfloat16 and ONEDNN._is_mkldnn_bf16_supported():
        return OneDnn(dtype)
    return Int8() if dtype == torch.int8 and has_avx2() else None
