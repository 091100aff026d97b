"""A model's parts, loaded on demand, and the steps that every task is made of."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from espnet_speechgpt.corpus.pauses import Piece, speech_pieces
from espnet_speechgpt.devices import pick_dtype
from espnet_speechgpt.engine.prefix_cache import PrefixCache
from espnet_speechgpt.errors import RequestError
from espnet_speechgpt.prompt.conversation import Request, Task
from espnet_speechgpt.prompt.grammar import ReplyGrammar
from espnet_speechgpt.tokenizer.interface import SpeechTokenizer, load_tokenizer
from espnet_speechgpt.vocoder.generator import UnitGenerator, for_inference
from espnet_speechgpt.vocoder.streaming import VocoderStream
from espnet_speechgpt.zoo.contents import CODEBOOK, LM
from espnet_speechgpt.zoo.folder import ModelFolder
from espnet_speechgpt.zoo.manifest import Sampling
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

if TYPE_CHECKING:
    from espnet_speechgpt.engine.decoder import Decoder
    from espnet_speechgpt.engine.runner import ModelRunner

BATCH_SIZE = 32
CACHED_CLIPS = 4096
PIECE_SLACK = 1.1  # input this much longer than the longest in training still goes in one piece
MIN_CONTINUATION = 25  # units; a finished sentence would otherwise be continued by nothing


class Engine:
    def __init__(self, folder: ModelFolder, device: torch.device, precision: str) -> None:
        self.folder, self.manifest = folder, folder.manifest
        self._int8 = precision == "int8"  # the LM's weights; the other parts are as with `auto`
        self._device, self._dtype = device, pick_dtype("auto" if self._int8 else precision, device)
        self._precision = str(self._dtype).removeprefix("torch.")
        self._units: dict[bytes, list[int]] = {}
        self._vocoders: dict[VocoderFolder, UnitGenerator] = {}

    @cached_property
    def tokenizer(self) -> SpeechTokenizer:
        return load_tokenizer(self.folder.path / CODEBOOK, str(self._device), self._precision)

    @cached_property
    def decoder(self) -> "Decoder":
        from espnet_speechgpt.engine.decoder import Decoder

        # Speech twice as long as any in training has run away.
        longest = max(self.manifest.piece_units, self.manifest.answer_units)
        return Decoder(self.runner, max(2 * longest, MIN_CONTINUATION))

    @cached_property
    def runner(self) -> "ModelRunner":
        return self.runner_of(self.folder.path / LM)

    def runner_of(self, folder: Path) -> "ModelRunner":
        """Any LM folder's weights, in this model's class, device and precision."""
        from espnet_speechgpt.engine.runner import load_runner

        precision = "int8" if self._int8 else self._precision
        return load_runner(folder, self.folder.lm_config, self._device, precision)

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
        self,
        requests: Iterable[Request],
        sampling: Sampling,
        streaming: bool = False,
        cache: PrefixCache | None = None,
    ) -> Iterator[Iterator[ReplyGrammar]]:
        """`Decoder.generate` in batches, or if `streaming` one by one, for a quick start."""
        for batch in batched(requests, 1 if streaming else BATCH_SIZE):
            for request in batch:
                self.require(request.task)
            min_units = MIN_CONTINUATION if batch[0].continued else 1
            yield from self.decoder.generate(batch, sampling, min_units, cache)

    def units(self, clip: np.ndarray) -> list[int]:
        """A clip's units. They are cached, as the encoder is the slow part of a second task."""
        key = hashlib.sha256(clip.tobytes()).digest()
        if key not in self._units:
            if len(self._units) == CACHED_CLIPS:
                del self._units[next(iter(self._units))]
            self._units[key] = self.tokenizer(clip).units
        return self._units[key]

    @property
    def piece_seconds(self) -> float:
        """The longest audio that the model is given at once."""
        return PIECE_SLACK * self.manifest.piece_seconds

    def speech_in(self, clip: np.ndarray) -> list[Piece]:
        """A recording's speech, in pieces, without the silence and noise around it."""
        return speech_pieces(clip, self.piece_seconds)

    def require(self, task: Task) -> None:
        if task not in self.manifest.tasks:
            raise RequestError(
                f"this model was not trained for {task}, only for {', '.join(self.manifest.tasks)}"
            )


def finished(steps: Iterator[ReplyGrammar]) -> ReplyGrammar:
    """Run one of `Engine.generate`'s replies to its end."""
    return deque(steps, maxlen=1)[0]
