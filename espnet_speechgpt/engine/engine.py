"""A model's parts, loaded on demand, and the steps that every task is made of."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from espnet_speechgpt.artefacts.pinned import fetch
from espnet_speechgpt.corpus.pauses import Piece, speech_pieces
from espnet_speechgpt.devices import floating, pick_dtype, prefers_int8
from espnet_speechgpt.engine.lazy import loaded_once
from espnet_speechgpt.engine.scheduler import BATCH_SIZE
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.model.frozen.settings import BACKBONE
from espnet_speechgpt.prompt.conversation import Request, Task
from espnet_speechgpt.tokenizer.interface import SpeechTokenizer, load_tokenizer
from espnet_speechgpt.vocoder.generator import UnitGenerator, for_inference
from espnet_speechgpt.vocoder.streaming import VocoderStream
from espnet_speechgpt.zoo.contents import ADAPTER, CODEBOOK, LM
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.manifest import Sampling
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

if TYPE_CHECKING:
    from espnet_speechgpt.engine.decoder import Decoder, Progress
    from espnet_speechgpt.engine.frozen_decoder import FrozenDecoder
    from espnet_speechgpt.engine.runner import ModelRunner, Runner
    from espnet_speechgpt.model.frozen.lm import FrozenLM

CACHED_CLIPS = 1024
PIECE_SLACK = 1.1  # input this much longer than the longest in training still goes in one piece
MIN_CONTINUATION = 25  # units; a finished sentence would otherwise be continued by nothing


class Engine:
    def __init__(
        self, folder: ModelFolder, device: torch.device, precision: str, backbone: str | None = None
    ) -> None:
        if backbone and not folder.frozen:
            raise ValueError("only speech layers around a frozen LLM can take another backbone")
        self.folder, self.manifest, self._backbone = folder, folder.manifest, backbone
        self._device, self._precision = device, precision
        self._dtype = floating(pick_dtype(precision, device), device)
        self._adapted = folder.has(ADAPTER)
        self._streams = OrderedDict[bytes, torch.Tensor]()
        self._vocoders: dict[VocoderFolder, UnitGenerator] = {}

    @loaded_once
    def tokenizer(self) -> SpeechTokenizer:
        # Speech input layers hear as well from integers. A unit LM may not.
        in_int8 = self._precision == "auto" and self.folder.frozen and prefers_int8(self._device)
        precision = "int8" if in_int8 else self._precision
        return load_tokenizer(self.folder.path / CODEBOOK, str(self._device), precision)

    @loaded_once
    def decoder(self) -> "Decoder":
        from espnet_speechgpt.engine.decoder import Decoder

        # Speech twice as long as any in training has run away.
        longest = max(self.manifest.piece_units, self.manifest.answer_units)
        return Decoder(self.runner, max(2 * longest, MIN_CONTINUATION))

    @loaded_once
    def runner(self) -> "ModelRunner":
        return self.runner_of(self.folder.path / LM)

    def runner_of(self, folder: Path) -> "ModelRunner":
        """Any LM folder's weights, in this model's class, device and precision."""
        from espnet_speechgpt.engine.runner import load_runner

        return load_runner(folder, self.folder.lm_config, self._device, self._precision)

    @loaded_once
    def frozen(self) -> "FrozenDecoder":
        """What stands in place of `decoder` in a model with a frozen LLM."""
        from espnet_speechgpt.engine.frozen_decoder import FrozenDecoder

        return FrozenDecoder(
            self.folder.path / LM,
            self._frozen_runner,
            self._device,
            not self._backbone,
            self.manifest.language,
        )

    def _frozen_runner(self) -> "Runner[FrozenLM]":
        """The frozen LLM, with the model's adapter unless that is for another one."""
        from espnet_speechgpt.engine.runner import load_frozen_runner
        from espnet_speechgpt.model.adapter import Adapter
        from espnet_speechgpt.model.frozen.lm import Backbone

        if self._backbone:
            source = Backbone(fetch(self._backbone), self._backbone)
        else:
            adapter = Adapter(self.folder.path / ADAPTER) if self._adapted else None
            source = Backbone.pinned(self.folder.path / LM / BACKBONE, adapter)
        return load_frozen_runner(source, self._device, self._precision)

    def without_adapter(self) -> "Engine":
        """A model with a frozen LLM, as it was before LoRA."""
        engine = Engine(self.folder, self._device, self._precision)
        engine.manifest, engine._adapted = self.manifest, False
        return engine

    def vocoder_stream(self, voice: int) -> VocoderStream:
        """Start an utterance in one of the model's voices."""
        folder, number = self.folder.vocoder.speakers[self.folder.voices[voice]]
        if folder not in self._vocoders:
            generator = folder.load().generator.to(self._device)
            self._vocoders[folder] = for_inference(generator, self._dtype)
        return VocoderStream(self._vocoders[folder], number)

    def vocode(self, pieces: Iterable[list[int]], voice: int) -> np.ndarray:
        return np.concatenate([self.vocoder_stream(voice).advance(p, last=True) for p in pieces])

    def generate(
        self, requests: Iterable[Request], sampling: Sampling, streaming: bool = False
    ) -> Iterator[Iterator["Progress | None"]]:
        """`Decoder.generate` in a batch, or if `streaming` one by one, for a quick start."""
        return self.decoder.generate(requests, sampling, width=1 if streaming else BATCH_SIZE)

    def streams(self, clip: np.ndarray) -> torch.Tensor:
        """A clip's units by frame. They are cached, as the encoder is slow for a second task."""
        key = hashlib.sha256(clip.tobytes()).digest()
        if (streams := self._streams.get(key)) is None:
            streams = self._streams[key] = self.tokenizer.streams(clip).to("cpu", torch.int32)
            if len(self._streams) > CACHED_CLIPS:
                self._streams.popitem(last=False)
        return streams

    def units(self, clip: np.ndarray) -> list[int]:
        return self.tokenizer.main_units(self.streams(clip)).units

    @property
    def piece_seconds(self) -> float:
        """The longest audio that the model is given at once."""
        return PIECE_SLACK * self.manifest.piece_seconds

    def speech_in(self, clip: np.ndarray) -> list[Piece]:
        """A recording's speech, in pieces, without the silence and noise around it."""
        # In the paper's way, the LM itself has learned its corpus's noise.
        return speech_pieces(clip, self.piece_seconds, denoise=self.folder.frozen)

    def require(self, task: Task) -> None:
        if task not in self.manifest.tasks:
            raise RequestError(
                f"this model was not trained for {task}, only for {', '.join(self.manifest.tasks)}"
            )
