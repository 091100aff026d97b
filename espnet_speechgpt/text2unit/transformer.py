"""The encoder-decoder, with a layer norm before each block."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

type KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # (batch, heads, length, width)


def _sinusoids(positions: torch.Tensor, width: int) -> torch.Tensor:
    rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * -math.log(1e4) / width)
    angles = positions[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def project(self, source: torch.Tensor) -> KeysAndValues:
        keys, values = map(self._by_head, self.key_value(source).chunk(2, dim=-1))
        return keys, values

    def forward(
        self, x: torch.Tensor, source_states: KeysAndValues, visible: torch.Tensor
    ) -> torch.Tensor:
        queries, (keys, values) = self._by_head(self.query(x)), source_states
        if x.is_cuda:
            read = F.scaled_dot_product_attention(queries, keys, values, visible)
        else:  # with a mask, that trains at half this speed on a CPU
            scores = (queries / math.sqrt(keys.shape[-1])) @ keys.mT
            read = (scores + torch.where(visible, 0, -1e4).to(scores.dtype)).softmax(-1) @ values
        return self.out(read.transpose(1, 2).flatten(2))

    def _by_head(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x)
        x = x + self.dropout(self.attention(normed, self.attention.project(normed), visible))
        return x + self.dropout(self.feed_forward(x))


@dataclass
class State:
    """What each decoder layer attends to: the texts, and the units so far."""

    texts: list[KeysAndValues]
    in_text: torch.Tensor  # (texts, 1, 1, pieces); false on padding
    encoded: torch.Tensor  # (texts, pieces, width)
    places: torch.Tensor | None = None  # (rows, 1): the piece that each row is saying
    units: dict[int, KeysAndValues] = field(default_factory=dict)
    length: int = 0

    def reorder(self, rows: torch.Tensor) -> None:
        self.places = None if self.places is None else self.places[rows]
        self.units = {n: (keys[rows], values[rows]) for n, (keys, values) in self.units.items()}


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__(width, heads, inner, dropout)
        self.text_norm, self.text_attention = nn.LayerNorm(width), Attention(width, heads)

    def step(self, x: torch.Tensor, visible: torch.Tensor, state: State, n: int) -> torch.Tensor:
        normed = self.norm(x)
        keys, values = self.attention.project(normed)
        if n in state.units:
            keys = torch.cat([state.units[n][0], keys], dim=2)
            values = torch.cat([state.units[n][1], values], dim=2)
        state.units[n] = keys, values
        x = x + self.dropout(self.attention(normed, (keys, values), visible))
        # A text's beams read it together, so that its keys are held once.
        queries = self.text_norm(x).reshape(len(state.in_text), -1, x.shape[-1])
        x = x + self.dropout(self.text_attention(queries, state.texts[n], state.in_text).view_as(x))
        return x + self.dropout(self.feed_forward(x))


class Transformer(nn.Module):
    """Text pieces to units, at the base Transformer's sizes. The token `end` also starts speech.

    An `aligned` model writes `advance` as it moves on to the next piece of text, and reads that
    piece's encoding in place of a position.

    A window is how many neighbours a layer's self-attention sees on each side. Narrow ones keep
    it from learning a small corpus's sentences by heart.
    """

    def __init__(
        self,
        num_pieces: int,
        num_units: int,
        width: int = 512,
        heads: int = 8,
        feed_forward: int = 2048,
        encoder_layers: int = 6,
        decoder_layers: int = 6,
        dropout: float = 0.1,
        text_window: int | None = None,
        unit_window: int | None = None,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        if width % (2 * heads):
            raise ValueError(f"width {width} must be a multiple of twice the {heads} heads")
        self.advance = num_units if aligned else None
        self.end, self._width = num_units + aligned, width
        self._text_window, self._unit_window = text_window or math.inf, unit_window or math.inf
        self.pieces, self.units = (nn.Embedding(n, width) for n in (num_pieces, self.end + 1))
        sizes = width, heads, feed_forward, dropout
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(encoder_layers))
        self.decoder: Any = nn.ModuleList(DecoderLayer(*sizes) for _ in range(decoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.end + 1))

    def encode(self, pieces: torch.Tensor, lengths: torch.Tensor) -> State:
        positions = torch.arange(pieces.shape[1], device=pieces.device)
        in_text = (positions < lengths[:, None])[:, None, None]
        apart = (positions[:, None] - positions).abs()
        visible = (in_text & (apart <= self._text_window)) | (apart == 0)  # padding sees itself
        x = self.pieces(pieces) + _sinusoids(positions, self._width)
        for layer in self.encoder:
            x = layer(x, visible)
        x = self.encoder_norm(x)
        return State([layer.text_attention.project(x) for layer in self.decoder], in_text, x)

    def decode(self, units: torch.Tensor, state: State) -> torch.Tensor:
        """(rows, new units) -> their logits. The rows are each text's beams in turn."""
        positions = torch.arange(state.length + units.shape[1], device=units.device)
        behind = positions[state.length :, None] - positions
        visible = (behind >= 0) & (behind <= self._unit_window)
        if self.advance is None:
            x = self.units(units) + _sinusoids(positions[state.length :], self._width)
        else:
            x = self.units(units) + self._pieces_being_said(units, state)
        for n, layer in enumerate(self.decoder):
            x = layer.step(x, visible, state, n)
        state.length = len(positions)
        return self.head(x).float()

    def _pieces_being_said(self, units: torch.Tensor, state: State) -> torch.Tensor:
        advances = torch.as_tensor(units == self.advance).cumsum(1)
        places = advances if state.places is None else state.places + advances
        state.places = places[:, -1:]
        index = places.clamp(max=state.encoded.shape[1] - 1).view(len(state.encoded), -1, 1)
        return state.encoded.take_along_dim(index, dim=1).view(*units.shape, -1)
