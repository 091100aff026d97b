"""Making turns of a client's audio: by the voice detector, or when the client commits it."""

import asyncio
import math
from typing import Protocol

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.corpus.voice import STEP
from espnet_speechgpt.engine.turn_detection import (
    START_STEPS,
    Change,
    TurnDetector,
    silence_to_wait,
)
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.realtime.events import Send, TurnDetection, new_id
from espnet_speechgpt.serve.realtime.input_buffer import InputBuffer
from espnet_speechgpt.serve.realtime.items import Item

MIN_COMMIT_SECONDS = 0.09  # OpenAI's 100 ms, less what the resampler holds back
QUIET_STEPS = 2
JITTER_SECONDS = 0.5  # by which a client's audio may be late
PATIENCE = {"low": 2.0, "high": 0.6}  # by `eagerness`: the wait, as a multiple of the usual one


class Turns(Protocol):
    """Whoever acts on the user's turns."""

    def interrupt(self) -> None: ...

    def anticipate(self, turn: Item) -> None:
        """Its speaker has paused, so this may be all of it."""

    def withdraw(self, turn: Item) -> None:
        """What was anticipated is not the turn after all."""

    def commit(self, turn: Item, respond: bool) -> None: ...


class Listener:
    def __init__(self, turns: Turns, send: Send, max_seconds: float) -> None:
        self._turns, self._send, self._max_samples = turns, send, max_seconds * SAMPLE_RATE
        self.buffer, self._detector, self._id = InputBuffer(), TurnDetector(), new_id("item")
        self._settings: TurnDetection | None = TurnDetection()
        self._unheard: list[np.ndarray] = []
        self._hearing: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.paused: Item | None = None  # the turn so far, while its speaker pauses

    def configure(self, settings: TurnDetection | None) -> None:
        self._settings = settings
        if not settings:
            self._withdraw()
            self._detector = TurnDetector()

    async def add(self, samples: np.ndarray) -> None:
        """All the audio that comes while the detector is busy is its next piece, so it keeps up."""
        self._unheard.append(samples)
        if not self._hearing or self._hearing.done():
            await self.catch_up()  # for its error, if it had one
            self._hearing = asyncio.create_task(self._hear())
        if not self._settings or sum(map(len, self._unheard)) > SAMPLE_RATE:
            await self.catch_up()

    async def catch_up(self) -> None:
        """Wait until all the audio so far has had its effect."""
        if hearing := self._hearing:
            self._hearing = None
            await hearing

    def close(self) -> None:
        self.configure(None)
        if self._hearing:
            self._hearing.cancel()

    async def _hear(self) -> None:
        while self._unheard:
            samples, self._unheard = np.concatenate(self._unheard), []
            async for step in self.buffer.add(samples, bool(settings := self._settings)):
                assert settings
                self._follow(self._detector.step(*step, settings.threshold), settings)

    def commit(self) -> None:
        if (seconds := len(self.buffer) / SAMPLE_RATE) < MIN_COMMIT_SECONDS:
            message = f"the buffer has {1000 * seconds:.0f} ms of audio, and a commit needs 100"
            raise Refusal(message, code="input_audio_buffer_commit_empty")
        self._withdraw()
        self._commit(respond=False)

    def clear(self) -> None:
        self._withdraw()
        self._start_again()
        self._send("input_audio_buffer.cleared")

    def end_turn_if_due(self, unsent: float = 0) -> None:
        """`unsent` seconds have passed without any audio from the client."""
        if self._timer:
            self._timer.cancel()
        if not ((settings := self._settings) and self._detector.speaking):
            return
        left = self._wait(settings) - self._detector.silence - unsent
        if (self.paused and left <= 0 < self._detector.silence + unsent) or len(
            self.buffer
        ) + STEP > self._max_samples:
            end = {"audio_end_ms": self.buffer.end_ms, "item_id": self._id}
            self._send("input_audio_buffer.speech_stopped", **end)
            self._commit(bool(settings.create_response))
        elif self.paused and settings.silence_duration_ms is None:
            # The client can't know how much silence to send, and may stop short of it.
            delay = left + JITTER_SECONDS
            self._timer = asyncio.get_running_loop().call_later(delay, self.end_turn_if_due, delay)

    def _wait(self, settings: TurnDetection) -> float:
        if settings.silence_duration_ms is not None:
            return settings.silence_duration_ms / 1000
        words = (self.paused.transcript, self.paused.surprise) if self.paused else (None, 0)
        wait = silence_to_wait(self._detector.spoken, *words)
        return wait * PATIENCE.get(settings.eagerness or "", 1)

    def _follow(self, change: Change | None, settings: TurnDetection) -> None:
        if not self._detector.speaking:
            padding = math.ceil(settings.prefix_padding_ms * SAMPLE_RATE / 1000 / STEP)
            self.buffer.keep_last(padding + START_STEPS - 1)
        elif change == Change.STARTED:
            start = {"audio_start_ms": self.buffer.start_ms, "item_id": self._id}
            self._send("input_audio_buffer.speech_started", **start)
            if settings.interrupt_response:
                self._turns.interrupt()
        elif change in (Change.FADED, Change.PAUSED):
            # The encoder mishears a word that is cut close, so the quiet is made to go on.
            self.paused = self._turn(QUIET_STEPS if change == Change.FADED else 0)
            self._turns.anticipate(self.paused)
        elif change == Change.RESUMED:
            self._withdraw()
        self.end_turn_if_due()

    def _turn(self, more_steps: int = 0) -> Item:
        clip = self.buffer.samples()
        clip = np.concatenate([clip, *[clip[-STEP:]] * more_steps])
        return Item("user", id=self._id, is_audio=True, clip=clip)

    def _withdraw(self) -> None:
        if self.paused:
            self._turns.withdraw(self.paused)
        self.paused = None

    def _commit(self, respond: bool) -> None:
        turn, self.paused = self.paused or self._turn(), None
        self._start_again()
        self._turns.commit(turn, respond)

    def _start_again(self) -> None:
        self.buffer.clear()
        self._detector, self._id = TurnDetector(), new_id("item")
