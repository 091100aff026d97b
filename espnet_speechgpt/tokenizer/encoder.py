"""One layer of a pre-trained speech encoder. A new family is a subclass, added to `FAMILIES`."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch.nn.utils import parametrize
from transformers.utils import cached_file

from espnet_speechgpt.artefacts.pinned import is_pinned, resolve
from espnet_speechgpt.artefacts.pretrained import load_pretrained, locator, read_config
from espnet_speechgpt.devices import autocast, floating
from espnet_speechgpt.priority import give_way
from espnet_speechgpt.tokenizer.fairseq import convert_hubert
from espnet_speechgpt.tokenizer.fast_encoder import FastEncoder, can_run
from espnet_speechgpt.tokenizer.framing import FRAME_LENGTH, FRAME_SHIFT, SAMPLE_RATE, count_frames
from espnet_speechgpt.tokenizer.products import products_for
from espnet_speechgpt.tokenizer.whisper import SharedPadding

CONTEXT_FRAMES = 100  # encoded on each side of a chunk, then thrown away

type Forward = Callable[[torch.Tensor], torch.Tensor]  # (samples,) -> (frames, width)

# Of one call, which may give way to another.
_TAPPED = ContextVar[list[torch.Tensor]]("tapped")


def _keep_input(layer: torch.nn.Module, inputs: tuple) -> None:
    _TAPPED.get().append(inputs[0].flatten(end_dim=-2).clone())  # a layer may work in place


class Encoder:
    """HuBERT, wav2vec2 or WavLM, which read the waveform."""

    chunk_frames = 1500  # 30 s; attention's memory grows with the square of this
    positions = 0  # that it tells apart, if it adds absolute ones to its features
    position_means: torch.Tensor | None = None  # (positions, width), which are taken away again

    def __init__(
        self,
        model: Any,
        normalize: bool,
        dtype: torch.dtype,
        min_frames: int,
        tap: int | None = None,
    ) -> None:
        """The features are the last layer's. With `tap`, that layer's stand in front of them."""
        self._normalize, self._device, self._min_frames = normalize, model.device, min_frames
        self._eps = getattr(model.config, "waveform_eps", 1e-7)
        self._run = self._forward(model.eval().requires_grad_(False))
        if can_run(model.config) and (products := products_for(model.device, dtype)):
            self._run = FastEncoder(model, products, tap)
            return
        layers, dtype = getattr(model, "encoder", model).layers, floating(dtype, model.device)
        if tap is not None:
            layers[tap].register_forward_pre_hook(_keep_input)
        convolutions = getattr(getattr(model, "feature_extractor", None), "conv_layers", [])
        for layer in (*convolutions, *layers):
            layer.register_forward_pre_hook(self._give_way)
        for layer in model.modules():  # autocast would round these for every clip
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d):
                layer.to(dtype)
        self._run = autocast(model.device, dtype)(self._run)

    def _give_way(self, layer: torch.nn.Module, inputs: tuple) -> None:
        with autocast(self._device, torch.float32):  # so that ours doesn't reach the other work
            give_way()

    @staticmethod
    def load_model(name: str | Path, config: Any, **options: Any) -> Any:
        if math.prod(getattr(config, "conv_stride", [FRAME_SHIFT])) != FRAME_SHIFT:
            raise ValueError(f"the encoder doesn't make one frame from every {FRAME_SHIFT} samples")
        config.mask_time_prob = config.mask_feature_prob = 0.0  # some omit the mask vector
        config.add_adapter = False
        return load_pretrained(transformers.AutoModel, name, config=config, **options)

    def _forward(self, model: Any) -> Forward:
        if model.config.do_stable_layer_norm:
            model.encoder.layer_norm = torch.nn.Identity()  # it follows the full model's last layer
        if parametrize.is_parametrized(convolution := model.encoder.pos_conv_embed.conv):
            parametrize.remove_parametrizations(convolution, "weight")  # computed once
        return lambda audio: model(audio[None]).last_hidden_state[0]

    def features(self, samples: np.ndarray) -> Iterator[torch.Tensor]:
        """Yield (frames, width) chunks.

        Clips are never batched: the base models' group norm sees padding even with a mask.
        """
        frames, size = count_frames(len(samples)), self.chunk_frames
        # The encoder learned from sentences, and mishears a word that is cut close at both ends.
        if (margin := (self._min_frames - frames) // 2) > 0:
            yield self._encode(np.pad(samples, margin * FRAME_SHIFT))[margin:-margin]
            return
        for start in range(0, frames, size):
            first, last = max(0, start - CONTEXT_FRAMES), start + size + CONTEXT_FRAMES
            end = (last - 1) * FRAME_SHIFT + FRAME_LENGTH if last < frames else len(samples)
            yield self._encode(samples[first * FRAME_SHIFT : end])[start - first :][:size]

    def mean_by_position(self, clips: Iterator[np.ndarray], windows: int) -> torch.Tensor:
        """(positions, width): the mean features of `windows` stretches of the clips, end to end."""
        size, waiting = (self.positions - 1) * FRAME_SHIFT + FRAME_LENGTH, np.empty(0, np.float32)
        total = torch.zeros(())
        for _ in range(windows):
            while len(waiting) < size:
                waiting = np.concatenate([waiting, next(clips)])
            total, waiting = total + self._encode(waiting[:size]).cpu(), waiting[size:]
        return total / windows

    @torch.inference_mode()
    def _encode(self, samples: np.ndarray) -> torch.Tensor:
        audio = torch.from_numpy(samples).to(self._device, non_blocking=True)
        if self._normalize:
            variance, mean = torch.var_mean(audio, correction=0)  # a GPU's layer norm is one block
            audio = (audio - mean) * (variance + self._eps).rsqrt()
        token, frames = _TAPPED.set(tapped := list[torch.Tensor]()), count_frames(len(samples))
        try:
            last = self._run(audio)
        finally:
            _TAPPED.reset(token)
        features = torch.cat([each[:frames].float() for each in (*tapped, last)], 1)
        return features if self.position_means is None else features - self.position_means[:frames]


class W2vBertEncoder(Encoder):
    def _forward(self, model: Any) -> Forward:
        extractor, model.intermediate_ffn = transformers.SeamlessM4TFeatureExtractor(), None

        def forward(audio: torch.Tensor) -> torch.Tensor:
            # A frame is two filterbank windows, and the last one may lack its second.
            length = count_frames(len(audio)) * FRAME_SHIFT + FRAME_LENGTH - FRAME_SHIFT // 2
            samples = F.pad(audio, (0, length - len(audio))).cpu().numpy()
            inputs = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            return model(inputs.input_features.to(audio.device)).last_hidden_state[0]

        return forward


class WhisperEncoder(Encoder):
    """Whisper's, whose features carry each frame's position."""

    positions = 750  # half of its window, so that there is always padding to attend to
    chunk_frames = positions - 1 - 2 * CONTEXT_FRAMES

    @staticmethod
    def load_model(name: str | Path, config: Any, **options: Any) -> Any:
        from transformers.models.whisper import modeling_whisper

        config.full_layers = getattr(config, "full_layers", read_config(name).num_hidden_layers)
        options |= {"config": config, "key_mapping": {r"^(model\.)?encoder\.": ""}}
        return load_pretrained(modeling_whisper.WhisperEncoder, name, **options)

    def _forward(self, model: Any) -> Forward:
        return SharedPadding(model)


FAMILIES = dict.fromkeys(["hubert", "wav2vec2", "wavlm"], Encoder)
FAMILIES |= {"wav2vec2-bert": W2vBertEncoder, "whisper": WhisperEncoder}


def load_model(name: str | Path, layer: int | None = None, exact: bool = False) -> Any:
    """The checkpoint's transformers model, or what `hidden_states[layer]` needs of it."""
    config = read_config(name)
    if config.model_type not in FAMILIES:
        raise ValueError(f"{name} is a {config.model_type} model; use {', '.join(FAMILIES)}")
    if layer is not None:
        if layer > config.num_hidden_layers:
            raise ValueError(f"the encoder has layers 0 to {config.num_hidden_layers}, not {layer}")
        config.num_hidden_layers = layer
    return FAMILIES[config.model_type].load_model(name, config, exact=exact, dtype=torch.float32)


def save_truncated(name: str, layer: int, folder: Path) -> None:
    model = load_model(name, layer)
    model.save_pretrained(folder, save_original_format=model.config.model_type != "whisper")


def load_encoder(
    folder: Path,
    normalize: bool,
    device: torch.device,
    dtype: torch.dtype,
    min_frames: int = 0,
    layers: Sequence[int] = (),
) -> Encoder:
    """Open what `save_truncated` or `pin` wrote, for one or two `layers`: by default, its last."""
    source, last = resolve(folder), layers[-1] if layers else None
    exact = not is_pinned(folder) and last in (None, read_config(source).num_hidden_layers)
    model, tap = load_model(source, last, exact).to(device), layers[0] if layers[1:] else None
    return FAMILIES[model.config.model_type](model, normalize, dtype, min_frames, tap)


@contextmanager
def opened_encoder(name: str, scratch: Path) -> Iterator[tuple[str, bool]]:
    """Yield (a transformers model, whether it wants normalised audio), also for fairseq's file."""
    if not Path(name).is_file():
        yield name, wants_normalized_audio(name)
        return
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as converted:
        yield converted, convert_hubert(Path(name), Path(converted))


def wants_normalized_audio(name: str) -> bool:
    if (norm := getattr(read_config(name), "feat_extract_norm", None)) is None:
        return False  # it reads a spectrogram
    where, optional = locator(name), {"_raise_exceptions_for_missing_entries": False}
    repo, revision = where["pretrained_model_name_or_path"], where.get("revision")
    if cached_file(repo, "preprocessor_config.json", revision=revision, **optional):
        return transformers.Wav2Vec2FeatureExtractor.from_pretrained(**where).do_normalize
    return norm == "layer"  # the two go together in fairseq
