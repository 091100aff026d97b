"""Speaking a message with another TTS system, and hearing it back as units."""

from collections.abc import Callable
from functools import partial

import numpy as np

from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.corpus.audio import SAMPLE_RATE, NoSpeech, run_for_audio
from espnet_speechgpt.corpus.pauses import is_silent
from espnet_speechgpt.corpus.piper import PiperSpeaker
from espnet_speechgpt.instruct.settings import SpeakingSettings
from espnet_speechgpt.text2unit.outcomes import EMPTY, RUNAWAY

# Speech is far quicker than this in any script, so audio that lasts longer has run away.
BASE_SECONDS, SECONDS_PER_CHARACTER = 5, 0.6


class OutsideTts:
    """Text to units through TTS voices. The first speaks the answers, and all the questions."""

    def __init__(self, settings: SpeakingSettings, hear: Callable[[np.ndarray], list[int]]) -> None:
        self._hear = hear
        self._voices: list[Callable[[str], np.ndarray]] = [
            *(PiperSpeaker(voice, seed=0).speak for voice in settings.piper_voices),
            *(partial(run_for_audio, command) for command in settings.commands),
        ]

    def __call__(self, texts: list[str], are_answers: bool) -> list[list[int] | str]:
        return [self._speak(text, are_answers) for text in texts]

    def _speak(self, text: str, is_answer: bool) -> list[int] | str:
        voice = self._voices[0 if is_answer else int(fingerprint(text), 16) % len(self._voices)]
        try:
            samples = voice(" ".join(text.split()) + "\n")  # many read one line at a time
        except NoSpeech:
            return EMPTY
        if len(samples) / SAMPLE_RATE > BASE_SECONDS + SECONDS_PER_CHARACTER * len(text):
            return RUNAWAY
        return EMPTY if is_silent(samples) else self._hear(samples)
