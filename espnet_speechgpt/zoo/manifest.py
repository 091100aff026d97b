"""`model.json`: what a model folder can do, and its defaults."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.settings import Settings

FORMAT_VERSION = 2
FILE = "model.json"


class Sampling(Settings):
    """How replies are decoded. A transcript is never random. The defaults are the paper's."""

    temperature: float = Field(0.8, ge=0, description="0 is greedy")
    top_k: int = Field(60, ge=0, description="sample among this many tokens; 0 is all")
    top_p: float = Field(0.8, gt=0, le=1, description="sample within this share of the probability")
    max_length: int = Field(2048, gt=0, description="tokens of the prompt and the reply together")
    max_text_tokens: int = Field(256, gt=0, description="tokens in one transcript or answer")
    max_answer_tokens: int | None = Field(None, gt=0, description="tokens in the answer alone")
    max_history: int | None = Field(None, ge=0, description="tokens of earlier turns to be shown")
    beam: int = Field(1, ge=1, le=64, description="hypotheses while transcribing; 1 is greedy")
    ctc_weight: float = Field(0, ge=0, le=1, description="0 to 1: CTC's weight in a transcript")
    seed: int | None = Field(None, ge=0, lt=2**63, description="without one, each reply varies")

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with `changes`, of which those that are `None` are ignored."""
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
    system_characters: NonNegativeInt = 0
    examples: list[str] = Field(default_factory=list)
    language: str | None = None
    frozen: bool = False  # it is speech layers around a frozen LLM

    @field_validator("instructions")
    @classmethod
    def _has_both(cls, instructions: dict[Task, str]) -> dict[Task, str]:
        if not {Task.ASR, Task.TTS} <= set(instructions):
            raise ValueError("expected one for asr and one for tts")
        return instructions

    def sampling_with(self, changes: dict[str, Any], base: Sampling | None = None) -> Sampling:
        """`base`, or the model's defaults, with `changes` that this model can use."""
        sampling = (base or self.sampling).changed(changes)
        if sampling.ctc_weight and not self.trained_with_ctc:
            raise ValueError("ctc_weight must be 0: the last LM stage had no CTC side loss")
        if self.frozen and not sampling.ctc_weight:
            raise ValueError("ctc_weight must be above 0: a frozen LLM hears only through CTC")
        return sampling

    def with_defaults(self, settings: InferenceSettings) -> Self:
        """A copy whose defaults are replaced by those that `settings` states."""
        given = settings.model_dump(exclude_unset=True)
        given["sampling"] = self.sampling.model_dump() | given.get("sampling", {})
        given["voice"] = settings.voice or self.voice
        given["voices"] = settings.voices or self.voices
        changed = self.parse(self.model_dump() | given, "inference")
        changed.sampling_with({})  # refuses defaults that this model can't use
        return changed

    @property
    def takes_system(self) -> bool:
        """Whether it follows a request's own system prompt."""
        return self.frozen or bool(self.system_characters)

    def forgets(self, sampling: Sampling) -> bool:
        """Whether it is shown no earlier turn, and nobody has asked for that."""
        return sampling.max_history is None and not self.history_tokens

    def seeded(self, seed: int) -> Self:
        """A copy that samples with `seed`, unless it has one already."""
        sampling = self.sampling.changed({"seed": seed if self.sampling.seed is None else None})
        return self.model_copy(update={"sampling": sampling})

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.parse(read_values(folder), folder / FILE)

    def write(self, folder: Path) -> None:
        unused = {name for name in ("frozen", "system_characters") if not getattr(self, name)}
        write_versioned(folder / FILE, FORMAT_VERSION, self.model_dump(mode="json", exclude=unused))


def read_values(folder: Path, called: str | None = None) -> dict[str, Any]:
    """A `model.json` of any version, in today's form and not yet validated."""
    return read_versioned(folder / FILE, FORMAT_VERSION, called, {1: _from_version_1})


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Migrate version 1, which wrote seed 0 for none, and whose normaliser had no language."""
    sampling, normalizer = (dict(values.get(name, {})) for name in ("sampling", "normalizer"))
    return values | {
        "sampling": sampling | {"seed": sampling.get("seed") or None},
        "normalizer": normalizer | {"language": values.get("language")},
    }
