"""What goes into SpeechInstruct. A pass uses each source item once; 0.5 uses a random half."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from espnet_speechgpt.prompt.conversation import CHAIN_TASKS, DIALOGUE_TASKS, Task
from espnet_speechgpt.settings import DataPath, Settings


class DialoguePasses(Settings):
    """Passes over the recipe's dialogue set, in each chain-of-modality format."""

    speech_to_speech: NonNegativeFloat = 0
    speech_to_text: NonNegativeFloat = 0
    text_to_speech: NonNegativeFloat = 0
    text_to_text: NonNegativeFloat = 0
    audio_instruction: NonNegativeFloat = 0  # what follows a question's first blank line is spoken

    def by_task(self) -> dict[Task, float]:
        return {task: getattr(self, task) for task in DIALOGUE_TASKS}


class StageMix(Settings):
    speech_data: list[DataPath] = Field(default_factory=list)  # the release's files, one pass each


class DialogueMix(StageMix):
    dialogue_passes: DialoguePasses = DialoguePasses()


class CrossModalMix(DialogueMix):
    pair_passes: float = Field(1, gt=0)
    spliced_passes: NonNegativeFloat = 0  # over the same pairs, with words swapped between them
    # Over stage 1's speech, so that it isn't forgotten. Unless set, as the CTC side loss needs.
    unlabelled_passes: NonNegativeFloat | None = None
    text_data: list[DataPath] = Field(default_factory=list)  # text-only dialogues, one pass each
    dialogue_passes: DialoguePasses = DialoguePasses(text_to_text=1)


class ChainMix(DialogueMix):
    dialogue_passes: DialoguePasses = DialoguePasses.model_validate(dict.fromkeys(CHAIN_TASKS, 1))
    replay: NonNegativeFloat = 0.5  # ASR and TTS samples for each chain sample; the paper has 0


class SampleSettings(Settings):
    """How one sample is drawn, in either stage."""

    asr_probability: float = Field(0.5, ge=0, le=1)
    normalize_text: bool = False  # transcripts go through the language's normaliser
    casual_probability: float = Field(0, ge=0, le=1)  # the same, for a share of typed input
    reply_speakers: list[str] = Field(default_factory=list)  # others' speech is only listened to
    seed: NonNegativeInt = 0


class SpeakingSettings(Settings):
    """Where the dialogue set's speech comes from."""

    means: Literal["recordings", "text2unit", "tts"] | None = None  # by default, what is set up
    word_limit: PositiveInt | None = 35  # an answer must have fewer words
    answer_takes: PositiveInt | None = None  # for recordings: how many of an answer's are used
    beam: PositiveInt = 5  # for text2unit
    piper_voices: list[str] = Field(default_factory=list)  # for tts
    commands: list[str] = Field(default_factory=list)  # for tts: text on stdin, audio on stdout


class InstructSettings(SampleSettings):
    """Stage 7's settings, to which a recipe adds a `StageMix` for each LM stage."""

    reply_format: Literal["whole", "interleaved"] = "whole"  # the paper's, or clause by clause
    speaking: SpeakingSettings = SpeakingSettings()
    # Of each training recording, or by data directory. They are only listened to.
    varied_copies: NonNegativeInt | dict[str, NonNegativeInt] = 0
    skip_bad_records: bool = False  # of any dialogue or speech_data file

    @property
    def interleaved(self) -> bool:
        return self.reply_format == "interleaved"
