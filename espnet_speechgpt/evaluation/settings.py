"""What stages 13 and 14 measure."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeInt, PositiveInt

from espnet_speechgpt.evaluation.benchmarks import Kind
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.settings import DataPath, Precision, Settings

type Count = NonNegativeInt | None
type SetName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # it is part of a folder's name
type DecodingPrecision = Precision | Literal["float16", "int8"]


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
    unit_perplexity: Count = 200
    codebook: Count = 200  # which units occur


class JudgeSettings(Settings):
    model: str = "openai/whisper-base"
    precision: Precision = "auto"
    shared_padding: bool = False  # quicker on short clips, but not exactly Whisper


class EvaluationSettings(Settings):
    counts: Counts = Counts()
    counts_by_set: dict[str, Counts] = Field(default_factory=dict)  # in place of `counts`
    precision: DecodingPrecision = "auto"
    seed: int = Field(0, ge=0, lt=2**63)  # for a model that has none of its own
    judge: JudgeSettings = JudgeSettings()
    # Benchmarks, each by a name of your choice.
    questions: dict[SetName, DataPath] = Field(default_factory=dict)
    pairs: dict[SetName, DataPath] = Field(default_factory=dict)
    text: dict[SetName, DataPath] = Field(default_factory=dict)
    benchmark_count: PositiveInt | None = None  # items of each; by default, all
    assistant_count: NonNegativeInt = 32  # questions that a recipe without `questions` is asked

    def benchmarks(self, taken: list[str], datadir: Path) -> dict[str, tuple[Kind, Path]]:
        """Each one's kind and file, in whose path `$datadir` stands for the recipe's."""
        by_name: dict[str, tuple[Kind, Path]] = {}
        for kind in get_args(Kind.__value__):
            for name, path in getattr(self, kind).items():
                if name in by_name or name in taken:
                    raise ValueError(f"evaluation: {name} names two sets")
                by_name[name] = kind, Path(str(path).replace("$datadir", str(datadir)))
        return by_name


class TestSetOrders(Settings):
    audio: Path
    text: Path
    dialogues: list[Path]
    skip_bad_records: bool
    wordings: Wordings
    text2unit: Path | None
    beam: int
    counts: Counts


class BenchmarkOrders(Settings):
    kind: Kind
    file: Path
    count: int | None
    before: Path | None  # the LM folder that training started from
