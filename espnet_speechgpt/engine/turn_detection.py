"""Finding where a speaker's turn starts and ends, in audio that is still arriving."""

from collections import deque
from enum import Enum, auto

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.voice import STEP

START_STEPS = 3  # of voice in a row. A click or a knock is shorter
# A step has faded at this share of the last second's loudest: 32 dB, below the weakest consonants.
# If the detector still hears a voice after so many, it is soft speech.
FADED_LEVEL, RECENT_STEPS, MAX_FADED_STEPS = 1 / 40, 32, 6
HYSTERESIS = 0.7  # a voice goes on while it has this share of the threshold
# The seconds of silence that end a turn whose words read as a question, and more for each nat of
# the LLM's surprise that it ends there.
AFTER_QUESTION, FOR_EACH_NAT = 0.25, 0.15
# After other words it is longer, and grows with the turn: people who have much to say pause more.
AFTER_OTHERS, FOR_EACH_SECOND, LONGEST = 1.0, 0.2, 2.5


class Change(Enum):
    STARTED = auto()
    FADED = auto()  # the sound has died away, which the voice detector notices 0.1 s later
    PAUSED = auto()  # the voice is gone, without fading first
    RESUMED = auto()


class TurnDetector:
    """Follows the voice detector's probabilities through one turn."""

    def __init__(self) -> None:
        self.speaking = False  # the turn has started
        self._voiced = self._silent = 0  # steps in a row
        self._steps = 0  # since it started
        self._levels, self._faded = deque[float](maxlen=RECENT_STEPS), 0  # steps in a row
        self._may_be_over = False

    @property
    def silence(self) -> float:
        """The seconds since the turn's voice was last heard."""
        return self._silent * STEP / SAMPLE_RATE

    @property
    def spoken(self) -> float:
        """The seconds from its start until then."""
        return (self._steps - self._silent) * STEP / SAMPLE_RATE

    def step(self, probability: float, level: float, threshold: float) -> Change | None:
        """Take one step's probability of a voice, and its RMS."""
        self._levels.append(level)
        if not self.speaking:
            self._voiced = self._voiced + 1 if probability >= threshold else 0
            self.speaking = self._voiced == START_STEPS
            return Change.STARTED if self.speaking else None
        is_voiced = probability >= threshold * (1 if self._silent else HYSTERESIS)
        self._steps, self._silent = self._steps + 1, 0 if is_voiced else self._silent + 1
        self._faded = self._faded + 1 if level < FADED_LEVEL * max(self._levels) else 0
        before, self._may_be_over = (
            self._may_be_over,
            not is_voiced or 0 < self._faded <= MAX_FADED_STEPS,
        )
        if before == self._may_be_over:
            return None
        return Change.RESUMED if before else Change.FADED if is_voiced else Change.PAUSED


def silence_to_wait(spoken: float, transcript: str | None, surprise: float = 0) -> float:
    """The seconds of silence that end a turn of `spoken` seconds, given any transcript yet."""
    usual = min(LONGEST, AFTER_OTHERS + FOR_EACH_SECOND * spoken)
    if transcript and transcript[-1] in "?？؟":
        return min(usual, AFTER_QUESTION + FOR_EACH_NAT * surprise)
    return usual
