"""`model.json`: what a model folder can do, and its defaults."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.settings import Settings

FORMAT_VERSION = 2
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
    seed: int | None = Field(None, ge=0, lt=2**63)  # unless set, each reply is drawn anew

    def changed(self, changes: dict[str, Any]) -> Self:
        """`None` changes nothing."""
        given = {name: value for name, value in changes.items() if value is not None}
        return self.parse(self.model_dump() | given, "sampling")


class InferenceSettings(Settings):
    voice: str | None = None  # the default one; unless set, the speaker with the most speech
    voices: list[str] | None = Field(None, min_length=1)  # unless set, all who aren't only heard
    sampling: Sampling = Sampling()
    examples: list[str] = Field(default_factory=list)  # questions that the web page offers


class Manifest(Settings):
    tasks: list[Task]  # that it was trained on
    voice: str | None  # the default one; unless set, the first
    voices: list[str] | None = None  # of the vocoder's speakers; unless set, all
    sampling: Sampling
    instructions: dict[Task, str]  # the wordings that `transcribe` and `synthesize` use
    asr_wordings: list[str] = Field(default_factory=list)  # unless set, the built-in ones
    trained_with_ctc: bool
    normalize_text: bool  # it has only ever read text that went through `normalizer`
    normalizer: Normalizer = Normalizer()
    # The longest that training saw at once. Longer input goes in pieces.
    piece_seconds: NonNegativeFloat
    piece_characters: NonNegativeInt
    piece_units: NonNegativeInt
    # The same for conversations.
    answer_units: NonNegativeInt = 0  # in one span
    reply_tokens: NonNegativeInt = 0
    history_tokens: NonNegativeInt = 0
    examples: list[str] = Field(default_factory=list)
    language: str | None = None

    @field_validator("instructions")
    @classmethod
    def _has_both(cls, instructions: dict[Task, str]) -> dict[Task, str]:
        if not {Task.ASR, Task.TTS} <= set(instructions):
            raise ValueError("expected one for asr and one for tts")
        return instructions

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
        given["voices"] = settings.voices or self.voices
        changed = self.parse(self.model_dump() | given, "inference")
        changed.sampling_with({})  # refuses defaults that this model can't use
        return changed

    def forgets(self, sampling: Sampling) -> bool:
        """Whether it is shown no earlier turn, and nobody has asked for that."""
        return sampling.max_history is None and not self.history_tokens

    def seeded(self, seed: int) -> Self:
        """With that seed, unless it has one."""
        sampling = self.sampling.changed({"seed": seed if self.sampling.seed is None else None})
        return self.model_copy(update={"sampling": sampling})

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(read_values(folder), folder / FILE)

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, FORMAT_VERSION, self.model_dump(mode="json"))


def read_values(folder: Path, called: str | None = None) -> dict[str, Any]:
    """A `model.json` of any version, in today's form and not yet validated."""
    return read_versioned(folder / FILE, FORMAT_VERSION, called, {1: _from_version_1})


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """It wrote seed 0 where none was set, and its normaliser knew no language."""
    sampling, normalizer = (dict(values.get(name, {})) for name in ("sampling", "normalizer"))
    return values | {
        "sampling": sampling | {"seed": sampling.get("seed") or None},
        "normalizer": normalizer | {"language": values.get("language")},
    }
