"""Whisper, as the judge of speech."""

from collections.abc import Sequence
from itertools import batched, islice
from typing import Any

import numpy as np
import torch
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)
from transformers.modeling_outputs import BaseModelOutput

from espnet_speechgpt.artefacts.pretrained import load_pretrained, locator
from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.numbers import base_language
from espnet_speechgpt.corpus.pauses import split_audio
from espnet_speechgpt.devices import pick_device, pick_dtype
from espnet_speechgpt.evaluation.settings import JudgeSettings
from espnet_speechgpt.tokenizer.whisper import SharedPadding

WINDOW_SECONDS = 30  # Whisper hears no more at once
TOKENS_PER_SECOND = 12  # twice fast speech; stops the loops that Whisper falls into on noise
BATCH_SIZE = 8


def _attend_by_products(
    module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Any, **options: Any
) -> Any:
    """Attention by matrix products, which on a CPU beat the flash kernel if there is no mask."""
    if module.is_causal or mask is not None:
        return AttentionInterface()["sdpa"](module, q, k, v, mask, **options)
    q = q * options["scaling"]
    pairs = zip(
        *(each.flatten(0, 1).split(max(1, 1500 // q.shape[2])) for each in (q, k, v)), strict=True
    )
    output = torch.cat(
        [(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in pairs]
    )
    return output.view(q.shape).transpose(1, 2), None


class Judge:
    def __init__(self, settings: JudgeSettings, language: str | None, device: str) -> None:
        where = pick_device(device)
        dtype = pick_dtype(settings.precision, where)
        self._model = load_pretrained(WhisperForConditionalGeneration, settings.model, dtype=dtype)
        self._model.to(where)
        if (where.type, dtype) == ("cpu", torch.bfloat16):
            AttentionInterface.register("by_products", _attend_by_products)
            AttentionMaskInterface.register("by_products", AttentionMaskInterface()["sdpa"])
            self._model.set_attn_implementation("by_products")
        self._processor = WhisperProcessor.from_pretrained(**locator(settings.model))
        self._shared = SharedPadding(self._model.get_encoder()) if settings.shared_padding else None
        config = self._model.generation_config
        config.max_length = None  # or transformers warns at each batch that our limit wins
        multilingual = getattr(config, "is_multilingual", False)
        self._task = (
            {"language": base_language(language), "task": "transcribe"} if multilingual else {}
        )

    def transcribe(self, clips: Sequence[np.ndarray]) -> list[str]:
        groups = [split_audio(clip, WINDOW_SECONDS) if len(clip) else [] for clip in clips]
        batches = batched((piece for group in groups for piece in group), BATCH_SIZE)
        texts = (text for batch in batches for text in self._transcribe_batch(list(batch)))
        return [" ".join(islice(texts, len(group))) for group in groups]

    @torch.inference_mode()
    def _transcribe_batch(self, pieces: list[np.ndarray]) -> list[str]:
        limits = [16 + TOKENS_PER_SECOND * len(piece) // SAMPLE_RATE for piece in pieces]
        ids = self._model.generate(**self._inputs(pieces), max_new_tokens=max(limits), **self._task)
        return [  # each cut as it would be alone
            self._processor.decode(row[:limit], skip_special_tokens=True).strip()
            for row, limit in zip(ids, limits, strict=True)
        ]

    def _inputs(self, pieces: list[np.ndarray]) -> dict[str, Any]:
        if self._shared:
            states = [self._shared.with_padding(torch.tensor(piece)) for piece in pieces]
            return {"encoder_outputs": BaseModelOutput(torch.stack(states))}  # type: ignore[arg-type]
        inputs = self._processor(pieces, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return {"input_features": inputs.input_features.to(self._model.device, self._model.dtype)}
