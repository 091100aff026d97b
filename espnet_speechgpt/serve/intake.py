"""Taking a request in and seeing it out: a place in the queue, a body in time, and a clean end."""

import asyncio
import logging
import time
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from espnet_speechgpt.serve.errors import Refusal, shutting_down
from espnet_speechgpt.serve.limits import ServerLimits
from espnet_speechgpt.serve.service import EVENTS, as_event
from espnet_speechgpt.serve.worker import Worker

STALLED_SECONDS = 30  # a client that sends or takes nothing for this long loses its place
SLOWEST_UPLOAD = 1 << 15  # bytes a second. A body has the time above, and this much more
log = logging.getLogger(__name__)


class Intake:
    """ASGI middleware that gives a POST its `scope["body"]`, and a queue place's `scope["run"]`."""

    def __init__(self, app: ASGIApp, worker: Worker, limits: ServerLimits) -> None:
        self._app, self._worker, self._limits = app, worker, limits
        self._tasks: set[asyncio.Task[None]] = set()

    def end_all(self) -> None:
        """Give every unfinished request a 503, or end its stream."""
        for task in self._tasks:
            task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reply = _Reply(scope, send)
        taking = asyncio.ensure_future(self._take(scope, receive, reply.send))
        self._tasks.add(taking)
        try:
            await asyncio.wait([taking])
        finally:
            self._tasks.discard(taking)
            taking.cancel()
        if error := shutting_down() if taking.cancelled() else taking.exception():
            await reply.fail(error)

    async def _take(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        with ExitStack() as place:
            run = place.enter_context(self._worker.place())
            if (body := await self._read(receive)) is not None:
                await self._serve({**scope, "run": run, "body": body}, receive, send, place)

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_upload_bytes:
            message = f"the request is over the limit of {self._limits.max_upload_mb:g} MiB"
            raise Refusal(message, code="request_too_large", status=413)

    async def _read(self, receive: Receive) -> bytes | None:
        """The request's body, or None if the client disconnects first."""
        body, more, started = bytearray(), True, time.monotonic()
        while more:
            behind = time.monotonic() - started - len(body) / SLOWEST_UPLOAD
            try:
                message = await asyncio.wait_for(receive(), STALLED_SECONDS - max(0, behind))
            except TimeoutError:
                cause, closing = "the request's body came too slowly", {"Connection": "close"}
                raise Refusal(cause, status=408, headers=closing) from None
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            self._check_size(len(body))
            more = message.get("more_body", False)
        return bytes(body)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, place: ExitStack) -> None:
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": scope["body"]})

        async def send_in_time(message: Message) -> None:
            if _is_last(message):
                gone.cancel()  # a finished response looks like a disconnect too
                place.close()  # before the client can ask again
            try:
                await asyncio.wait_for(send(message), STALLED_SECONDS)
            except TimeoutError:
                serving.cancel()

        async def stop_when_gone() -> None:
            await receive()  # after the body, only a disconnect can come
            serving.cancel()

        serving = asyncio.ensure_future(self._app(scope, unread.get, send_in_time))
        gone = asyncio.create_task(stop_when_gone())
        try:
            await asyncio.wait([serving])
        finally:
            gone.cancel()
            serving.cancel()
        if not serving.cancelled():
            serving.result()


class _Reply:
    """How far a response has got, which decides how a failure can still be told."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope, self._send = scope, send
        self._media_type: str | None = None  # once the status is out
        self._finished = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._media_type = Headers(raw=message["headers"]).get("content-type", "")
        self._finished = _is_last(message)
        await self._send(message)

    async def fail(self, error: BaseException) -> None:
        refusal = Refusal.of(error)
        if refusal.status == 500:
            log.error("%s failed", self._scope["path"], exc_info=error)
        if self._media_type is None:
            await refusal.response()(self._scope, asyncio.Queue().get, self._send)
        elif not self._finished and self._media_type.startswith(EVENTS):
            await self._send({"type": "http.response.body", "body": as_event(refusal.body())})
        elif not self._finished:  # audio has no way to say so, but for a body that never ends
            log.warning("%s: breaking off the response: %s", self._scope["path"], refusal)


def _is_last(message: Message) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")
