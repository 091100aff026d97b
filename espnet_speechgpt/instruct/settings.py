"""What goes into SpeechInstruct. A pass uses each source item once; 0.5 uses a random half."""

from pathlib import Path

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from espnet_speechgpt.prompt.conversation import CHAIN_TASKS, Task
from espnet_speechgpt.settings import Settings


class DialoguePasses(Settings):
    """Passes over the recipe's dialogue set, in each chain-of-modality format."""

    speech_to_speech: NonNegativeFloat = 0
    speech_to_text: NonNegativeFloat = 0
    text_to_speech: NonNegativeFloat = 0
    text_to_text: NonNegativeFloat = 0

    def by_task(self) -> dict[Task, float]:
        return {task: getattr(self, task) for task in CHAIN_TASKS}


class CrossModalMix(Settings):
    pair_passes: float = Field(1, gt=0)
    text_data: list[Path] = Field(default_factory=list)  # text-only dialogue sets, one pass each
    dialogue_passes: DialoguePasses = DialoguePasses(text_to_text=1)


class ChainMix(Settings):
    dialogue_passes: DialoguePasses = DialoguePasses.model_validate(dict.fromkeys(CHAIN_TASKS, 1))
    replay: NonNegativeFloat = 0.5  # ASR and TTS samples for each chain sample; the paper has 0


class SampleSettings(Settings):
    """How one sample is drawn, in either stage."""

    asr_probability: float = Field(0.5, ge=0, le=1)
    wordings: Path | None = None
    normalize_text: bool = False  # transcripts lose their case and punctuation
    casual_probability: float = Field(0, ge=0, le=1)  # the same, for a share of typed input
    reply_speakers: list[str] = Field(default_factory=list)  # others' speech is only listened to
    seed: NonNegativeInt = 0


class InstructSettings(SampleSettings):
    lm2: CrossModalMix = CrossModalMix()
    lm3: ChainMix = ChainMix()
