"""LoRA's settings, which a recipe reads without importing torch."""

from pydantic import Field, PositiveFloat, PositiveInt

from espnet_speechgpt.settings import Settings


class LoraSettings(Settings):
    rank: PositiveInt = 8
    alpha: PositiveFloat = 16
    dropout: float = Field(0.0, ge=0, lt=1)
    targets: list[str] = Field(["q_proj", "k_proj", "v_proj", "o_proj"], min_length=1)
    new_rows: bool = True  # the units' and markers' rows of the tables train too
