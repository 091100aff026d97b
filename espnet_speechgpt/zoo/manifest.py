"""`model.json`: what a model folder can do, and its defaults."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.settings import Settings

FORMAT_VERSION = 1
FILE = "model.json"


class Sampling(Settings):
    """For answers and speech; a transcript is never random. The defaults are the paper's."""

    temperature: NonNegativeFloat = 0.8  # 0 is greedy
    top_k: NonNegativeInt = 60  # 0 keeps every token
    top_p: float = Field(0.8, gt=0, le=1)
    max_length: PositiveInt = 2048  # tokens of the prompt and the reply together
    max_text_tokens: PositiveInt = 256  # in one transcript or answer
    max_answer_tokens: PositiveInt | None = None  # a lower limit for the answer alone
    max_history: NonNegativeInt | None = None  # tokens; unless set, the longest in training
    beam: int = Field(1, ge=1, le=64)  # for `transcribe`; 1 is greedy
    ctc_weight: float = Field(0, ge=0, le=1)  # the CTC side loss's say in a transcript
    seed: int = Field(0, ge=0, lt=2**63)

    def changed(self, changes: dict[str, Any]) -> Self:
        """`None` changes nothing."""
        given = {name: value for name, value in changes.items() if value is not None}
        return self.parse(self.model_dump() | given, "sampling")


class InferenceSettings(Settings):
    voice: str | None = None  # the default one; unless set, the speaker with the most speech
    sampling: Sampling = Sampling()
    examples: list[str] = Field(default_factory=list)  # questions that the web page offers


class Manifest(Settings):
    tasks: list[Task]  # that it was trained on
    voice: str | None  # the default one; unless set, the first
    sampling: Sampling
    instructions: dict[Task, str]  # the wordings that `transcribe` and `synthesize` use
    trained_with_ctc: bool
    normalize_text: bool  # it has only ever read text that went through `normalizer`
    normalizer: Normalizer = Normalizer()
    # The longest that training saw at once. Longer input goes in pieces.
    piece_seconds: float
    piece_characters: int
    piece_units: int
    # The same for conversations.
    answer_units: int = 0  # in one span
    reply_tokens: int = 0
    history_tokens: int = 0
    examples: list[str] = Field(default_factory=list)
    language: str | None = None

    def sampling_with(self, changes: dict[str, Any]) -> Sampling:
        sampling = self.sampling.changed(changes)
        if sampling.ctc_weight and not self.trained_with_ctc:
            raise ValueError("ctc_weight must be 0: the last LM stage had no CTC side loss")
        return sampling

    def with_defaults(self, settings: InferenceSettings) -> Self:
        """Only what `settings` was given replaces ours."""
        given = settings.model_dump(exclude_unset=True)
        given["sampling"] = self.sampling.model_dump() | given.get("sampling", {})
        given["voice"] = settings.voice or self.voice
        changed = self.parse(self.model_dump() | given, "inference")
        changed.sampling_with({})  # refuses defaults that this model can't use
        return changed

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(read_versioned(folder / FILE, FORMAT_VERSION), folder / FILE)

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, FORMAT_VERSION, self.model_dump(mode="json"))
