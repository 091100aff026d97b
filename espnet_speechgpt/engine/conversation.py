"""A conversation, which keeps its turns and streams its replies."""

import logging
from collections.abc import Generator, Iterator
from typing import Any, Literal

from espnet_speechgpt.corpus.audio import Audio, load_audio
from espnet_speechgpt.engine.answering import answer
from espnet_speechgpt.engine.engine import Engine
from espnet_speechgpt.engine.playback import Playback
from espnet_speechgpt.engine.question import Question
from espnet_speechgpt.engine.reply import Event, Reply, final_replies
from espnet_speechgpt.engine.synthesis import CHUNK_UNITS, Voice
from espnet_speechgpt.prompt.conversation import Exchange, written_question

MAX_CHARACTERS = 100_000
log = logging.getLogger(__name__)


class Conversation:
    """A dialogue with the model. `turns` holds it as text, and may be edited between turns."""

    def __init__(
        self, engine: Engine, voice: str | None = None, system: str | None = None, **sampling: Any
    ) -> None:
        engine.folder.voice_index(voice)
        self._system = checked_system(engine, system)
        self._engine, self._voice = engine, voice
        self._sampling = engine.manifest.sampling_with(sampling)
        self._latest: Generator[Event] | None = None
        self.clear()

    def clear(self) -> None:
        """Forget every turn."""
        self._stop()
        self.turns: list[Exchange] = []
        self._kept: tuple[Exchange, Playback] | None = None  # the latest turn

    def interrupt(self, played: float | None = None) -> None:
        """Stop the latest reply, and keep of its answer only the `played` seconds.

        It may be a finished reply whose audio was still playing.
        """
        if played is not None and not played >= 0:
            raise ValueError(f"played must be 0 or more seconds, not {played!r}")
        self._stop()
        if played is not None and self._kept and [self._kept[0]] == self.turns[-1:]:
            turn, playback = self._kept
            self.turns[-1] = Exchange(turn[0], playback.heard(played))
            self._kept = self.turns[-1], playback

    def chat(
        self,
        text: str | None = None,
        audio: Audio | None = None,
        reply: Literal["speech", "text"] = "speech",
        voice: str | None = None,
        **sampling: Any,
    ) -> Reply:
        """Answer a typed or spoken question. Given both, follow the text on the audio."""
        return final_replies(self.stream(text, audio, reply, voice, None, **sampling))[0]

    def stream(
        self,
        text: str | None = None,
        audio: Audio | None = None,
        reply: Literal["speech", "text"] = "speech",
        voice: str | None = None,
        chunk_units: int | None = CHUNK_UNITS,
        **sampling: Any,
    ) -> Generator[Event]:
        """As `chat`, piece by piece. The model works only while you wait for the next event.

        A stream that is closed early, as by asking again, keeps its question and the words given.
        """
        if reply not in ("speech", "text"):
            raise ValueError(f"reply must be 'speech' or 'text', not {reply!r}")
        if text is None and audio is None:
            raise ValueError("give text, audio or both")
        if chunk_units is not None and not (isinstance(chunk_units, int) and chunk_units > 0):
            raise ValueError(f"chunk_units must be a whole number above 0, not {chunk_units!r}")
        settings = self._engine.manifest.sampling_with(sampling, self._sampling)
        speaker = self._engine.folder.voice_index(self._voice if voice is None else voice)
        text = None if text is None else checked_text(text)
        clip = None if audio is None else load_audio(audio)
        self._stop()
        question = Question(text, clip, [Exchange(*turn) for turn in self.turns], self._system)
        if len(self.turns) == 1 and self._engine.manifest.forgets(settings):
            log.warning("this model was trained on single turns: set max_history to show it more")
        spoken = Voice(speaker, chunk_units) if reply == "speech" else None
        self._kept, events = None, answer(self._engine, [question], spoken, settings)
        self._latest = self._keeping(events, question, Playback(bool(spoken)))
        return self._latest

    def _stop(self) -> None:
        if self._latest:
            self._latest.close()

    def _keeping(
        self, events: Iterator[Event], question: Question, playback: Playback
    ) -> Generator[Event]:
        """Pass the events on, and keep the turn when it ends or is interrupted."""

        def keep() -> None:
            if asked := written_question(question.text, playback.transcript or None):
                self.turns.append(Exchange(asked, playback.heard()))
                self._kept = self.turns[-1], playback

        try:
            for event in events:
                playback.add(event)
                if event.reply and not event.reply.heard_nothing:
                    keep()
                if event:
                    yield event
        except (GeneratorExit, KeyboardInterrupt):
            if not playback.is_whole:
                keep()
            raise


def checked_system(engine: Engine, system: str | None) -> str | None:
    if system is not None and not engine.manifest.takes_system:
        raise ValueError(
            "this model was trained in the paper's way, with one system prompt, and takes no other"
        )
    return system if system in (None, "") else checked_text(system)


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise ValueError(f"text must be a string, not {type(text).__name__}")
    if not text.strip():
        raise ValueError("the text is empty")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"the text has {len(text)} characters; the limit is {MAX_CHARACTERS}")
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise ValueError("the text is not valid UTF-8")
    return text.strip()
