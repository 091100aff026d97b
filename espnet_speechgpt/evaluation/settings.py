"""What stages 13 and 14 measure."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.settings import Precision, Settings

type Count = NonNegativeInt | None
type DecodingPrecision = Precision | Literal["int8"]


class Counts(Settings):
    """How many of a test set's utterances each measure uses, evenly spread. `null` is all."""

    transcribe: Count = None
    transcribe_new_instructions: Count = 200
    chat: Count = None  # of the utterances that ask a question of the dialogue set
    chat_in_text: Count = 0  # the same, which spares the judge
    follow_up: Count = None  # of those that ask one of its later questions
    synthesize: Count = 200
    synthesize_new_instructions: Count = 200
    text2unit: Count = 200  # stage 6's units, through the vocoder
    resynthesize: Count = 200
    recordings: Count = 200  # the judge's own errors


class JudgeSettings(Settings):
    model: str = "openai/whisper-base"
    precision: Precision = "auto"


class EvaluationSettings(Settings):
    counts: Counts = Counts()
    counts_by_set: dict[str, Counts] = Field(default_factory=dict)  # in place of `counts`
    precision: DecodingPrecision = "auto"
    judge: JudgeSettings = JudgeSettings()


class DecodingOrders(Settings):
    """All that a job of stage 13 needs: it may run without the recipe's environment."""

    model: Path
    defaults: dict[str, Any]  # in place of the model's voice and sampling
    precision: DecodingPrecision
    audio: Path
    text: Path
    dialogues: list[Path]
    skip_bad_records: bool
    wordings: Wordings
    text2unit: Path | None
    beam: int
    counts: Counts


class ScoringOrders(Settings):
    """The same for stage 14."""

    decoded: Path
    judge: JudgeSettings
    code: str | None
    normalizer: Normalizer
    metrics: list[str]
