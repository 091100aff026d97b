"""One client's conversation: what each of its events does, and when a turn is answered."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.serve.encoding import Decoder
from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.realtime import events
from espnet_speechgpt.serve.realtime.draft import Draft
from espnet_speechgpt.serve.realtime.events import Send, SessionSettings, new_id
from espnet_speechgpt.serve.realtime.items import Item, Items
from espnet_speechgpt.serve.realtime.listener import Listener
from espnet_speechgpt.serve.realtime.response import Response
from espnet_speechgpt.serve.service import MODEL_ID, Service


class Session:
    def __init__(self, service: Service, send: Send) -> None:
        self._service, self._send, self._id = service, send, new_id("sess")
        voice = service.model.voices[service.default_voice]
        own = {"instructions": self._default_instructions, "audio": {"output": {"voice": voice}}}
        self._settings = SessionSettings().changed(own, "session")
        self._items, self._decoder = Items(), Decoder("pcm")
        self._listener = Listener(self, send, service.limits.max_audio_seconds)
        self._draft: Draft | None = None  # that no response has taken
        self._response: Response | None = None
        self._answer_next = False  # a turn ended during a response that it didn't interrupt
        self._tasks: set[asyncio.Task[None]] = set()
        self._announce_settings("session.created")

    @property
    def _default_instructions(self) -> str:
        own = self._service.engine.folder.lm_config.system
        return own if self._service.system is None else self._service.system

    def close(self) -> None:
        self._answer_next = False
        self._listener.close()
        for task in self._tasks:
            task.cancel()

    async def handle(self, kind: str, event: dict[str, Any]) -> None:
        """Act on a client's event, or raise a `Refusal` and change nothing."""
        handlers: dict[str, Callable[[], Awaitable[None] | None]] = {
            "session.update": lambda: self._update(events.SessionUpdate.parse(event).session),
            "input_audio_buffer.append": lambda: self._append(events.Append.parse(event).audio),
            "input_audio_buffer.commit": self._listener.commit,
            "input_audio_buffer.clear": self._listener.clear,
            "conversation.item.create": lambda: self._create(events.ItemCreate.parse(event)),
            "conversation.item.truncate": lambda: self._truncate(events.Truncate.parse(event)),
            "conversation.item.delete": lambda: self._delete(events.AboutItem.parse(event)),
            "conversation.item.retrieve": lambda: self._retrieve(events.AboutItem.parse(event)),
            "response.create": lambda: self._create_response(events.ResponseCreate.parse(event)),
            "response.cancel": lambda: self._cancel(events.ResponseCancel.parse(event)),
        }
        if kind not in handlers:
            message = f"unknown event {kind[:80]!r}: use {', '.join(handlers)}"
            raise Refusal(message, "type", "invalid_value")
        if kind != "input_audio_buffer.append":
            await self._listener.catch_up()
        if waiting := handlers[kind]():
            await waiting

    # Settings

    def _changed(self, changes: dict[str, Any], param: str) -> SessionSettings:
        settings = self._settings.changed(changes, param)
        self._service.voice(settings.audio.output.voice, f"{param}.audio.output.voice")
        if not settings.instructions.strip():
            settings.instructions = self._default_instructions
        elif changes.get("instructions"):
            self._service.text(settings.instructions, f"{param}.instructions")
        return settings

    def _update(self, changes: dict[str, Any]) -> None:
        before, self._settings = self._settings.audio.input, self._changed(changes, "session")
        if (form := self._settings.audio.input.format) != before.format:
            self._decoder = Decoder(form.name)
        self._listener.configure(self._settings.audio.input.turn_detection)
        self._announce_settings("session.updated")

    def _announce_settings(self, kind: str) -> None:
        body = self._settings.model_dump(exclude_none=True)
        body["audio"]["input"] = {"transcription": None, "turn_detection": None} | body["audio"][
            "input"
        ]
        self._send(
            kind, session=body | {"id": self._id, "object": "realtime.session", "model": MODEL_ID}
        )

    # The user's audio

    def _check_room(self, samples: int, param: str) -> None:
        """Refuse more audio than the limit allows, with what is not yet transcribed."""
        samples += sum(len(i.clip) for i in self._items if i.clip is not None and i.is_unheard)
        if samples > (limit := self._service.limits.max_audio_seconds) * SAMPLE_RATE:
            raise Refusal(
                f"the audio is over the limit of {limit:g} seconds", param, "audio_too_long"
            )

    async def _append(self, audio: str) -> None:
        samples = await _decoded(audio, self._decoder, "audio")
        is_manual = not self._settings.audio.input.turn_detection  # or a turn ends at the limit
        self._check_room(len(samples) + is_manual * len(self._listener.buffer), "audio")
        await self._listener.add(samples)

    def interrupt(self) -> None:
        self._answer_next = False
        if response := self._active:
            response.cancel("turn_detected")

    def anticipate(self, turn: Item) -> None:
        self._start_draft([*self._items, turn], self._settings)

    def withdraw(self, turn: Item) -> None:
        if self._draft and self._draft.asked is turn:
            self._draft.discard(after_transcript=False)

    def commit(self, turn: Item, respond: bool) -> None:
        self._items.add(turn)
        previous = self._items.id_before(turn)
        self._send("input_audio_buffer.committed", previous_item_id=previous, item_id=turn.id)
        self._announce(turn)
        self._answer_next |= respond
        self._answer_if_due()

    # Items

    async def _create(self, event: events.ItemCreate) -> None:
        given = event.item
        item = Item(given.role, id=given.id or new_id("item"))
        recordings = [part.audio for part in given.content if part.audio and given.role == "user"]
        words = (p.text or (not (recordings and p.audio) and p.transcript) for p in given.content)
        text = "\n".join(each for each in words if each)
        if text.strip() or not (recordings or given.role == "assistant"):
            item.text = self._service.text(text, "item.content")
        if recordings:
            decoder = Decoder(self._settings.audio.input.format.name)
            parts = [await _decoded(each, decoder, "item.content") for each in recordings]
            item.is_audio, item.clip = True, np.concatenate(parts)
            self._check_room(len(item.clip), "item.content")
            if not len(item.clip):
                raise Refusal("the audio is empty", "item.content", "invalid_value")
        self._items.add(item, event.previous_item_id)
        self._announce(item)

    def _announce(self, item: Item) -> None:
        """Tell the client of a new item, and see that a recording gets its transcript."""
        for kind in ("conversation.item.added", "conversation.item.done"):
            self._send(kind, previous_item_id=self._items.id_before(item), item=item.body())
        if item.is_unheard:
            self._draft_for(self._items[: self._items.index(item) + 1], self._settings).hurry()
        elif item.is_audio:
            self._transcribed(item, None)

    def _transcribed(self, item: Item, refusal: Refusal | None) -> None:
        if item is self._listener.paused and refusal:  # it is tried again if the turn ends here
            item.transcript, item.transcribed = None, asyncio.Event()
        elif item is self._listener.paused:
            self._listener.end_turn_if_due()
        elif self._settings.audio.input.transcription and item in self._items:
            kind = "conversation.item.input_audio_transcription"
            place = {"item_id": item.id, "content_index": int(bool(item.text))}
            if refusal:
                self._send(f"{kind}.failed", **place, **refusal.body())
            else:
                seconds = 0 if item.clip is None else len(item.clip) / SAMPLE_RATE
                usage = {"type": "duration", "seconds": seconds}
                self._send(f"{kind}.completed", **place, transcript=item.transcript, usage=usage)
        self._items.drop_old_recordings()

    def _truncate(self, event: events.Truncate) -> None:
        item = self._items.find(event.item_id)
        if not (item.playback and item.is_audio):
            raise Refusal("only a spoken answer can be truncated", "item_id", "invalid_value")
        self._stop_writing(item)
        # A client's clock may run past the audio's end, which means that all was played.
        item.text = item.playback.heard(min(event.audio_end_ms, 2**31) / 1000 * item.speed)
        self._send("conversation.item.truncated", **event.model_dump())

    def _delete(self, event: events.AboutItem) -> None:
        self._stop_writing(item := self._items.find(event.item_id))
        self._items.remove(item)
        self._send("conversation.item.deleted", item_id=item.id)

    def _retrieve(self, event: events.AboutItem) -> None:
        item = self._items.find(event.item_id, code="item_retrieve_invalid_item_id")
        self._send("conversation.item.retrieved", item=item.body())

    # Responses

    @property
    def _active(self) -> Response | None:
        return self._response if self._response and self._response.is_active else None

    def _stop_writing(self, item: Item) -> None:
        if (response := self._active) and response.item is item:
            response.cancel("client_cancelled")

    def _start_draft(self, items: list[Item], settings: SessionSettings) -> Draft:
        if self._draft:
            self._draft.discard(after_transcript=self._draft.asked in self._items)
        self._draft = Draft(self._service, items, settings, self._transcribed)
        self._watch(self._draft.task)
        return self._draft

    def _draft_for(self, items: list[Item], settings: SessionSettings) -> Draft:
        if self._draft and self._draft.fits(items, settings):
            return self._draft
        return self._start_draft(items, settings)

    def _respond(self, settings: SessionSettings, metadata: dict[str, str] | None) -> Response:
        draft, self._draft = self._draft_for(self._items, settings), None
        metrics = self._service.metrics
        self._response = Response(draft, self._items, settings, metadata, self._send, metrics)
        self._watch(self._response.task)
        self._response.task.add_done_callback(lambda _: self._answer_if_due())
        return self._response

    def _answer_if_due(self) -> None:
        if self._answer_next and not self._active:
            self._answer_next = False
            self._respond(self._settings, None)

    def _create_response(self, event: events.ResponseCreate) -> None:
        options = event.response or events.ResponseOptions()
        settings = self._changed(options.model_extra or {}, "response")
        if self._active:
            message = "a response is in progress: wait for it, or cancel it"
            raise Refusal(message, code="conversation_already_has_active_response")
        self._respond(settings, options.metadata).open()

    def _cancel(self, event: events.ResponseCancel) -> None:
        response = self._active
        if not (response and event.response_id in (None, response.id)):
            raise Refusal("no such response is in progress", code="response_cancel_not_active")
        response.open()
        response.cancel("client_cancelled")

    def _watch(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _decoded(audio: str, decoder: Decoder, param: str) -> np.ndarray:
    def decode() -> np.ndarray:
        try:
            data = base64.b64decode(audio, validate=True)
        except ValueError:
            raise Refusal("the audio is not base64", param, "invalid_value") from None
        return decoder.add(data)

    # For a microphone's small pieces, a thread would cost more than the work.
    return await asyncio.to_thread(decode) if len(audio) > 1 << 16 else decode()
