"""The settings that only a recipe has."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.lm.tokenize import RowSettings
from espnet_speechgpt.settings import Settings


class LanguageSettings(Settings):
    """Everything that depends on the corpus's language."""

    code: str | None = None  # for Whisper, which otherwise guesses it for each clip
    metrics: list[Literal["wer", "cer"]] = Field(["wer", "cer"], min_length=1)
    normalizer: Normalizer = Normalizer()
    wordings: Path | None = None  # the ASR and TTS instructions
    system: str | None = None  # in place of the template's system prompt


class TokenSettings(Settings):
    backbone: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    layers: PositiveInt | None = None  # keep only the first few
    new_feed_forward: PositiveInt | None = None  # those layers start afresh, with this width
    prune_vocabulary: bool = False  # keep only the tokens of the training texts, and single bytes
    template: str = "paper"  # or `compact`, `released`, or a file
    unit_embeddings: Literal["random", "centroids"] = "random"  # their starting values
    seed: NonNegativeInt = 0
    lm1: RowSettings = RowSettings(length=2048)
    lm2: RowSettings = RowSettings()
    lm3: RowSettings = RowSettings()
