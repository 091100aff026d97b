"""HuBERT and wav2vec2 as matrix products, in less than float32.

A CPU builds a kernel for every shape, and a GPU a graph. So lengths are rounded up, and what is
added is masked.
"""

from typing import Any

import torch
import torch.nn.functional as F

from espnet_speechgpt.graphs import Graphed
from espnet_speechgpt.priority import give_way
from espnet_speechgpt.tokenizer.framing import FRAME_LENGTH, FRAME_SHIFT, count_frames
from espnet_speechgpt.tokenizer.products import Products, Step

# Frames: that a CPU's convolutions take at once, and that lengths are rounded to on each device.
BLOCK, CPU_STEP, GPU_STEP = 32, 16, 128


def can_run(config: Any) -> bool:
    return (
        config.model_type in ("hubert", "wav2vec2")
        and config.hidden_act == config.feat_extract_activation == "gelu"
        and not getattr(config, "adapter_attn_dim", None)
        and not getattr(config, "conv_pos_batch_norm", False)
    )


class FastEncoder:
    """Takes what it needs from a transformers model, whose last norm is already removed."""

    @torch.no_grad()
    def __init__(self, model: Any, products: Products, tap: int | None) -> None:
        """With `tap`, that layer's input stands in front of the last one's output."""
        self._first, *others = model.feature_extractor.conv_layers
        self._convolutions = [_convolution(layer, products) for layer in others]
        projection, encoder = model.feature_projection, model.encoder
        self._feature_norm = getattr(projection, "layer_norm", torch.nn.Identity())
        self._project = _linear(products.exact, projection.projection)
        self._position = products.position(encoder.pos_conv_embed.conv)
        self._norm, norm_first = encoder.layer_norm, model.config.do_stable_layer_norm
        # wav2vec2-base's last layer has attention scores so large that integers upset them.
        self._layers = [
            _Layer(layer, norm_first, products, products.exact if number == 11 else products)
            for number, layer in enumerate(encoder.layers)
        ]
        self._dtype, self._tap = products.dtype, tap
        self._run = Graphed(self._padded, model.device)

    def __call__(self, audio: torch.Tensor) -> torch.Tensor:
        """(samples,) -> (frames, width)."""
        frames = count_frames(len(audio))
        padded = frames + -frames % (CPU_STEP if audio.is_cpu else GPU_STEP)
        is_real = torch.arange(padded, device=audio.device) < frames
        # Samples after the last frame count only in the group norm.
        first, length = self._first_weights(audio), (padded - 1) * FRAME_SHIFT + FRAME_LENGTH
        return self._run(F.pad(audio, (0, length - len(audio))), is_real, *first)[:frames]

    def _padded(self, audio: torch.Tensor, is_real: torch.Tensor, *first: Any) -> torch.Tensor:
        pause = give_way if audio.is_cpu else lambda: None
        size, blocks, tapped = BLOCK if audio.is_cpu else len(is_real), [], []
        for start in range(0, len(is_real), size):
            pause()
            samples = audio[start * FRAME_SHIFT :][: (size - 1) * FRAME_SHIFT + FRAME_LENGTH]
            x = self._first_convolution(samples, *first)
            for convolution in self._convolutions:
                x = convolution(x)
            blocks.append(x)
        x = self._project(self._feature_norm(torch.cat(blocks).float())) * is_real[:, None]
        x = self._norm(x.float() + self._position(x))
        mask = torch.where(is_real, 0, -torch.inf).to(self._dtype)
        for number, layer in enumerate(self._layers):
            pause()
            tapped += [x] * (number == self._tap)
            x = layer(x, mask)
        return torch.cat([*tapped, x], 1)

    def _first_weights(self, audio: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The first layer's, with the clip's group norm folded in, by its input's covariance."""
        conv, norm = self._first.conv, self._first.layer_norm
        weight, bias = conv.weight[:, 0], conv.bias
        if not isinstance(norm, torch.nn.GroupNorm):
            return weight, weight.new_zeros(len(weight)) if bias is None else bias
        windows, exact = audio.double().unfold(0, weight.shape[1], *conv.stride), weight.double()
        centred = windows - (mean := windows.mean(0))
        variance = (exact @ (centred.T @ centred) * exact).sum(1) / len(windows)
        exact = exact * (norm.weight * (variance + norm.eps).rsqrt())[:, None]
        return exact.float(), (norm.bias - exact @ mean).float()

    def _first_convolution(self, samples: Any, weight: Any, bias: torch.Tensor) -> torch.Tensor:
        x, norm = (
            samples.unfold(0, weight.shape[1], *self._first.conv.stride),
            self._first.layer_norm,
        )
        if self._dtype != torch.float32:
            # Eight bits are too few for samples: both sides are split in two, and three parts kept.
            (high, low), (high_weight, low_weight) = self._halves(x), self._halves(weight)
            x = torch.cat([high, low, high, high[:, :2]], 1)  # 32 wide, as a GPU likes
            parts = high_weight, high_weight, low_weight, 0 * low_weight[:, :2]
            weight, bias = torch.cat(parts, 1), bias.to(self._dtype)
        x = F.linear(x, weight, bias)
        return F.gelu(x if isinstance(norm, torch.nn.GroupNorm) else norm(x.float()).to(x.dtype))

    def _halves(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        high = values.to(self._dtype)
        return high, (values - high).to(self._dtype)


class _Layer:
    def __init__(self, layer: Any, norm_first: bool, products: Products, for_qkv: Products) -> None:
        attention, forward = layer.attention, layer.feed_forward
        self._qkv = _linear(for_qkv, attention.q_proj, attention.k_proj, attention.v_proj)
        self._out, self._heads = _linear(products, attention.out_proj), attention.num_heads
        self._up = _linear(products, forward.intermediate_dense, gelu=True)
        self._down, self._attention = _linear(products, forward.output_dense), products.attention
        self._norms, self._norm_first = (layer.layer_norm, layer.final_layer_norm), norm_first

    def __call__(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        steps = (lambda x: self._attend(x, mask), lambda x: self._down(self._up(x)))
        for norm, step in zip(self._norms, steps, strict=True):
            x = x + step(norm(x)) if self._norm_first else norm(x + step(x))
        return x

    def _attend(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        q, k, v = self._qkv(x).view(len(x), 3, self._heads, -1).permute(1, 2, 0, 3)
        return self._out(self._attention(q, k, v, mask).transpose(0, 1).flatten(1))


def _linear(products: Products, *parts: Any, gelu: bool = False) -> Step:
    weight, bias = (torch.cat([getattr(p, name) for p in parts]) for name in ("weight", "bias"))
    return products.linear(weight, bias, gelu)


def _convolution(layer: Any, products: Products) -> Step:
    if not hasattr(layer, "layer_norm"):
        return products.convolution(layer.conv, True)
    conv, norm = products.convolution(layer.conv, False), layer.layer_norm
    return lambda x: F.gelu(norm(conv(x).float())).to(products.dtype)
