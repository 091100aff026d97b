"""One layer of a HuBERT, wav2vec2 or WavLM model."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, Wav2Vec2FeatureExtractor
from transformers.utils import cached_file

from espnet_speechgpt.artefacts.pretrained import load_pretrained, read_config
from espnet_speechgpt.corpus.audio import FRAME_LENGTH, FRAME_SHIFT, count_frames
from espnet_speechgpt.devices import autocast
from espnet_speechgpt.units.fairseq import convert_hubert
from espnet_speechgpt.units.fast_encoder import FastEncoder, can_run

FAMILIES = ("hubert", "wav2vec2", "wavlm")
CHUNK_FRAMES = 1500  # 30 s; attention's memory grows with the square of this
CONTEXT_FRAMES = 100  # heard on each side of a chunk, then thrown away


@contextmanager
def opened_encoder(name: str, scratch: Path) -> Iterator[tuple[str, bool]]:
    """Yield (a transformers model, whether it wants normalised audio), also for fairseq's file."""
    if not Path(name).is_file():
        read_config(name)  # a bad name fails here, with its cause
        yield name, wants_normalized_audio(name)
        return
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as converted:
        yield converted, convert_hubert(Path(name), Path(converted))


def save_truncated(name: str, layer: int, folder: Path) -> None:
    """Copy what `hidden_states[layer]` needs of the checkpoint `name`."""
    config = read_config(name)
    if config.model_type not in FAMILIES:
        raise ValueError(f"{name} is a {config.model_type} model; use {', '.join(FAMILIES)}")
    if not 0 <= layer <= config.num_hidden_layers:
        raise ValueError(f"the encoder has layers 0 to {config.num_hidden_layers}, not {layer}")
    if math.prod(config.conv_stride) != FRAME_SHIFT:
        raise ValueError(f"the encoder doesn't make one frame from every {FRAME_SHIFT} samples")
    config.num_hidden_layers = layer
    load_encoder(name, config).save_pretrained(folder)


def load_encoder(name: str, config: Any) -> Any:
    config.mask_time_prob = config.mask_feature_prob = 0.0  # some checkpoints omit the mask vector
    config.add_adapter = False
    return load_pretrained(AutoModel, name, config=config, dtype=torch.float32)


def wants_normalized_audio(name: str) -> bool:
    if cached_file(name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False):
        return Wav2Vec2FeatureExtractor.from_pretrained(name).do_normalize
    return read_config(name).feat_extract_norm == "layer"  # the two go together in fairseq


class Encoder:
    """Runs a folder written by `save_truncated`."""

    def __init__(
        self,
        folder: Path,
        normalize: bool,
        device: torch.device,
        dtype: torch.dtype,
        min_frames: int = 0,
    ) -> None:
        self._normalize, self._device, self._min_frames = normalize, device, min_frames
        model = load_pretrained(AutoModel, folder, exact=True).to(device).eval()
        self._eps, encoder = getattr(model.config, "waveform_eps", 1e-7), model.encoder
        if model.config.do_stable_layer_norm:
            encoder.layer_norm = torch.nn.Identity()  # it follows the full model's last layer
        convolution = encoder.pos_conv_embed.conv
        if torch.nn.utils.parametrize.is_parametrized(convolution):
            # Otherwise its weight norm is computed again for every clip.
            torch.nn.utils.parametrize.remove_parametrizations(convolution, "weight")
        self._run: Callable[[torch.Tensor], torch.Tensor]
        if (device.type, dtype) == ("cpu", torch.bfloat16) and can_run(model.config):
            self._run = FastEncoder(model)
            return
        for layer in model.modules():  # and autocast would round these for every clip
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d):
                layer.to(dtype)
        self._run = autocast(device, dtype)(lambda audio: model(audio[None]).last_hidden_state[0])

    def features(self, samples: np.ndarray) -> Iterator[torch.Tensor]:
        """Yield (frames, dimension) chunks.

        Clips are never batched: the base models' group norm sees padding even with a mask.
        """
        frames = count_frames(len(samples))
        # The encoder learned from sentences, and mishears a word that is cut close at both ends.
        if (margin := (self._min_frames - frames) // 2) > 0:
            yield self._encode(np.pad(samples, margin * FRAME_SHIFT))[margin:-margin]
            return
        for start in range(0, frames, CHUNK_FRAMES):
            first = max(0, start - CONTEXT_FRAMES)
            last = start + CHUNK_FRAMES + CONTEXT_FRAMES
            end = (last - 1) * FRAME_SHIFT + FRAME_LENGTH if last < frames else len(samples)
            yield self._encode(samples[first * FRAME_SHIFT : end])[start - first :][:CHUNK_FRAMES]

    @torch.inference_mode()
    def _encode(self, samples: np.ndarray) -> torch.Tensor:
        audio = torch.from_numpy(samples).to(self._device)
        if self._normalize:
            audio = torch.nn.functional.layer_norm(audio, audio.shape, eps=self._eps)
        return self._run(audio).float()
