"""Finding where a speaker's turn starts and ends, in audio that is still arriving."""

from enum import Enum, auto

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.voice import STEP

START_STEPS = 3  # of voice in a row. A click or a knock is shorter
HYSTERESIS = 0.7  # a voice goes on while it has this share of the threshold
# The seconds of silence that end a turn whose words read as a question, and more for each nat of
# the LLM's surprise that it ends there.
AFTER_QUESTION, FOR_EACH_NAT = 0.25, 0.15
# After other words it is longer, and grows with the turn: people who have much to say pause more.
AFTER_OTHERS, FOR_EACH_SECOND, LONGEST = 1.0, 0.2, 2.5


class Change(Enum):
    STARTED = auto()
    PAUSED = auto()  # the first sign that it may be over
    RESUMED = auto()


class TurnDetector:
    """Follows the voice detector's probabilities through one turn."""

    def __init__(self) -> None:
        self.speaking = False  # the turn has started
        self._voiced = self._silent = 0  # steps in a row
        self._steps = 0  # since it started

    @property
    def silence(self) -> float:
        """The seconds since the turn's voice was last heard."""
        return self._silent * STEP / SAMPLE_RATE

    @property
    def spoken(self) -> float:
        """The seconds from its start until then."""
        return (self._steps - self._silent) * STEP / SAMPLE_RATE

    def step(self, probability: float, threshold: float) -> Change | None:
        if not self.speaking:
            self._voiced = self._voiced + 1 if probability >= threshold else 0
            self.speaking = self._voiced == START_STEPS
            return Change.STARTED if self.speaking else None
        self._steps += 1
        was_paused = self._silent > 0
        if probability >= threshold * (1 if was_paused else HYSTERESIS):
            self._silent = 0
            return Change.RESUMED if was_paused else None
        self._silent += 1
        return Change.PAUSED if self._silent == 1 else None


def silence_to_wait(spoken: float, transcript: str | None, surprise: float = 0) -> float:
    """The seconds of silence that end a turn of `spoken` seconds, given any transcript yet."""
    usual = min(LONGEST, AFTER_OTHERS + FOR_EACH_SECOND * spoken)
    if transcript and transcript[-1] in "?？؟":
        return min(usual, AFTER_QUESTION + FOR_EACH_NAT * surprise)
    return usual
