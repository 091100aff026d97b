"""A decoder layer for training on packed samples. It uses the modules of transformers' own."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from espnet_speechgpt.lm.attention import BLOCK, Packing
from espnet_speechgpt.lm.families import windows_of


def teach_packing(decoder: Any) -> None:
    """Inside each layer's `__call__`, where sharding and recomputation have their hooks."""
    for layer, window in zip(decoder.layers, windows_of(decoder.config), strict=True):
        layer.forward = partial(_either_forward, layer, window)


def packed_states(decoder: Any, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """(tokens,) -> (tokens, width). Attention starts afresh wherever `positions` does."""
    count = len(ids)
    filler = torch.arange(-count % BLOCK, device=ids.device)  # one more sample
    ids, positions = torch.cat([ids, 0 * filler]), torch.cat([positions, filler])
    x = decoder.embed_tokens(ids)
    cos, sin = (t[0, :, None].to(_compute_dtype(x)) for t in decoder.rotary_emb(x, positions[None]))
    sin = torch.cat([-sin.chunk(2, -1)[0], sin.chunk(2, -1)[1]], -1)
    packed = Packing(positions), cos, sin
    for layer in decoder.layers:
        x = layer(x, packed=packed)
    return _normed(decoder.norm, x)[:count]


def _either_forward(
    layer: Any, window: int | None, *arguments: Any, packed: Any = None, **options: Any
) -> torch.Tensor:
    if packed is None:
        return type(layer).forward(layer, *arguments, **options)
    (x,), (packing, cos, sin) = arguments, packed
    attention, mlp = layer.self_attn, layer.mlp
    normed = _normed(layer.input_layernorm, x)
    q, k, v = (
        _projected(projection, normed).unflatten(1, (-1, attention.head_dim))
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        q, k = _normed(attention.q_norm, q), _normed(attention.k_norm, k)
    q, k = (_Rotation.apply(each, cos, sin) for each in (q, k))
    x = x + _projected(attention.o_proj, packing.attend(q, k, v, window).flatten(1))
    normed = _normed(layer.post_attention_layernorm, x)
    gated = _Gate.apply(_projected(mlp.gate_proj, normed), _projected(mlp.up_proj, normed))
    return x + _projected(mlp.down_proj, gated)


def _compute_dtype(x: torch.Tensor) -> torch.dtype:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _projected(module: Any, x: torch.Tensor) -> torch.Tensor:
    """peft would take `x` to float32 and back, and scale the wide result."""
    if not hasattr(module, "lora_A"):
        return module(x)
    down, up = (half["default"].weight.to(x.dtype) for half in (module.lora_A, module.lora_B))
    narrow = F.linear(module.lora_dropout["default"](x), down) * module.scaling["default"]
    return torch.addmm(module.base_layer(x), narrow, up.T)


def _normed(norm: Any, x: torch.Tensor) -> torch.Tensor:
    """Rounded once, not by each projection that reads it."""
    return _Norm.apply(x, norm.weight, norm.variance_epsilon, _compute_dtype(x))


class _Norm(torch.autograd.Function):
    """RMS norm, which keeps only its input for the backward pass."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, weight: torch.Tensor, eps: float, dtype: torch.dtype
    ) -> torch.Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = (length.square() / x.shape[-1] + eps).rsqrt()
        context.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight).to(dtype)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        x, weight, scale = context.saved_tensors
        unit, gradient = x * scale, gradients[0].to(torch.float32, copy=True)
        both, weight = (gradient * unit).flatten(0, -2), weight.float()
        along = (both @ weight).view_as(scale) / x.shape[-1]
        to_x = gradient.mul_(weight).addcmul_(unit, along, value=-1).mul_(scale)
        return to_x, both.sum(0) if context.needs_input_grad[1] else None, None, None


class _Gate(torch.autograd.Function):
    """SwiGLU, which keeps only its inputs."""

    @staticmethod
    def forward(context: Any, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(gate, up)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        (gate, up), (gradient,) = context.saved_tensors, gradients
        return torch.ops.aten.silu_backward(gradient * up, gate), F.silu(gate).mul_(gradient)


class _Rotation(torch.autograd.Function):
    """The rotary embedding. Its gradient is the rotation back."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> torch.Tensor:
        context.save_for_backward(cos, sin)
        return (x * cos).addcmul_(x.roll(x.shape[-1] // 2, -1), sin)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        (cos, sin), (x,) = context.saved_tensors, gradients
        return (x * cos).addcmul_(x.roll(x.shape[-1] // 2, -1), sin, value=-1), None, None
