"""Whisper's encoder at the cost of a clip's own length, not of the 30 s that it is padded to.

The padding can't simply go: the late layers park attention there, and without it they overwrite
frames of speech for that. But it hardly depends on the clip, so its keys and values are made once.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from espnet_speechgpt.tokenizer.framing import FRAME_SHIFT, SAMPLE_RATE

BABBLE_SECONDS, EDGE_SAMPLES = 1.5, SAMPLE_RATE // 2

type KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each (1, heads, frames, head width)


def babble() -> np.ndarray:
    """Synthetic vowels. After plain silence or a tone, the padding is less like that of speech."""
    time = np.arange(int(BABBLE_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE

    def wave(hertz: float, phase: float = 0) -> np.ndarray:
        return np.sin(2 * np.pi * hertz * time + phase)

    harmonics = np.arange(1, 40)[:, None] * (150 + 30 * wave(0.8))  # in Hz
    formants = 500 + 250 * wave(2), 1600 + 600 * wave(1.3, 1), 2700
    gains = sum(1 / n / (1 + ((harmonics - f) / 100) ** 2) for n, f in enumerate(formants, 1))
    voice = (gains * np.sin(2 * np.pi * harmonics.cumsum(1) / SAMPLE_RATE)).sum(0) * wave(2) ** 2
    hiss = np.random.RandomState(0).normal(0, 0.001, len(time))  # whose stream never changes
    return (0.3 * voice / np.abs(voice).max() + hiss).astype(np.float32)


class _Attention(torch.nn.Module):
    """Self-attention over a clip's frames and the padding after them, which its first call sees."""

    def __init__(self, plain: Any) -> None:
        super().__init__()
        self.plain = plain
        self.padding: KeysAndValues | None = None

    def forward(self, hidden_states: torch.Tensor, **unused: Any) -> tuple[torch.Tensor, None]:
        plain, frames = self.plain, hidden_states.shape[1]
        queries, keys, values = (
            project(hidden_states).unflatten(2, (plain.num_heads, -1)).transpose(1, 2)
            for project in (plain.q_proj, plain.k_proj, plain.v_proj)
        )
        if self.padding is None:
            self.padding = keys, values
        else:
            first = max(frames, int(BABBLE_SECONDS * SAMPLE_RATE) // FRAME_SHIFT)
            keys, values = (
                torch.cat([own, shared[:, :, first:].to(own.dtype)], 2)
                for own, shared in zip((keys, values), self.padding, strict=True)
            )
        attended = F.scaled_dot_product_attention(queries, keys, values)
        return plain.out_proj(attended.transpose(1, 2).flatten(2)), None


class SharedPadding:
    """(samples,) -> (frames, width), by transformers' `WhisperEncoder`, which it takes over."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._mel = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        for layer in model.layers:
            layer.self_attn = _Attention(layer.self_attn)
        window, samples = model.config.max_source_positions * FRAME_SHIFT, babble()
        with torch.inference_mode():
            self._padding = self(torch.from_numpy(np.pad(samples, (0, window))[:window]))

    def with_padding(self, audio: torch.Tensor) -> torch.Tensor:
        """The same for the whole window, as Whisper's decoder reads it."""
        # Its own silence covers the babble, and the edge that the first layers see.
        samples = max(len(audio), int(BABBLE_SECONDS * SAMPLE_RATE)) + EDGE_SAMPLES
        own = self(F.pad(audio, (0, min(samples, len(self._padding) * FRAME_SHIFT) - len(audio))))
        return torch.cat([own, self._padding[len(own) :]])

    def __call__(self, audio: torch.Tensor) -> torch.Tensor:
        model, options = self._model, {"padding": "longest", "return_tensors": "pt"}
        with torch.autocast("cpu", enabled=False):
            mel = self._mel(audio.cpu().numpy(), sampling_rate=SAMPLE_RATE, **options)
        x = F.gelu(model.conv2(F.gelu(model.conv1(mel.input_features.to(model.conv1.weight))))).mT
        x = x + model.embed_positions.weight[: x.shape[1]]
        for layer in model.layers:
            x = layer(x, None)
        is_cut = len(model.layers) < getattr(model.config, "full_layers", 0)
        return x[0] if is_cut else model.layer_norm(x[0])
