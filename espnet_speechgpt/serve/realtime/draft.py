"""An answer that the model works on before anyone has asked for it.

It starts at the first sign of a pause, or when a recording is committed, and gives the recording
its transcript. A response takes it over if nothing has changed since.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

from espnet_speechgpt.engine.reply import Event
from espnet_speechgpt.priority import Priority
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.realtime.events import SessionSettings
from espnet_speechgpt.serve.realtime.items import Item, as_question
from espnet_speechgpt.serve.service import Service, priority_of
from espnet_speechgpt.serve.worker import Work

log = logging.getLogger(__name__)


class Draft:
    def __init__(
        self,
        service: Service,
        items: Sequence[Item],
        settings: SessionSettings,
        on_transcript: Callable[[Item, Refusal | None], None],
    ) -> None:
        """`on_transcript` is called when the last of `items` has its transcript, or can't."""
        self._service, self._items, self._settings = service, list(items), settings
        self._inputs, self._on_transcript = _inputs(items, settings), on_transcript
        self.asked = next((item for item in reversed(items) if item.role != "system"), Item("user"))
        self._events: asyncio.Queue[Event | Refusal] = asyncio.Queue()
        self._priority = priority_of(self.asked.clip)
        self._work = Work(iter(()), min(self._priority, Priority.SPECULATIVE))
        self._is_wanted, self._has_failed = True, False
        self.task = asyncio.create_task(self._run())

    def fits(self, items: Sequence[Item], settings: SessionSettings) -> bool:
        return self._is_wanted and not self._has_failed and self._inputs == _inputs(items, settings)

    def hurry(self) -> None:
        """Say that somebody is waiting for it."""
        self._work.priority = self._priority

    def discard(self, after_transcript: bool = True) -> None:
        self._is_wanted = False
        if not (after_transcript and self.asked.is_unheard):
            self.task.cancel()

    async def events(self) -> AsyncIterator[Event]:
        """The answer from its first word. A failure is raised as a `Refusal`."""
        while not isinstance(event := await self._events.get(), Refusal):
            yield event
            if event.reply:
                return
        raise event

    async def _run(self) -> None:
        for item in self._items:
            if item.is_unheard and item is not self.asked:
                await item.transcribed.wait()
        try:
            with self._service.worker.place() as run:
                self._work.items, transcript = self._answer(), ""
                async for event in run(self._work):
                    transcript += event.transcript or ""
                    if event.transcript:
                        self.asked.surprise = event.surprise
                        continue
                    self._heard(transcript, None)
                    if not self._is_wanted:
                        return
                    self._events.put_nowait(event)
        except Exception as error:
            refusal, self._has_failed = Refusal.of(error), True
            if refusal.status == 500:
                log.error("a Realtime response failed", exc_info=error)
            self._heard("", refusal)
            self._events.put_nowait(refusal)

    def _answer(self) -> Iterator[Event]:
        service, settings = self._service, self._settings
        question = as_question(self._items, settings.instructions)
        limit = None if settings.max_output_tokens == "inf" else settings.max_output_tokens
        is_spoken = "audio" in settings.output_modalities
        voice = service.voice(settings.audio.output.voice, "voice") if is_spoken else None
        sampling = service.sampling.changed({"max_answer_tokens": limit})
        return service.answer(question, voice, sampling)

    def _heard(self, transcript: str, refusal: Refusal | None) -> None:
        if self.asked.is_unheard:
            self.asked.transcript = transcript
            self.asked.transcribed.set()
            self._on_transcript(self.asked, refusal)


def _inputs(items: Sequence[Item], settings: SessionSettings) -> list[object]:
    """All that an answer depends on."""
    shaping = settings.instructions, settings.output_modalities, settings.max_output_tokens
    return [*shaping, settings.audio.output.voice, *((item, item.text) for item in items)]
