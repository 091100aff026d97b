"""Taking a POST in: a place in the queue, a body within the limit, an end when the client goes."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from espnet_speechgpt.serve.errors import Refusal
from espnet_speechgpt.serve.limits import Limits
from espnet_speechgpt.serve.worker import Worker

STALLED_SECONDS = 30  # a client that sends or takes nothing for this long loses its place


class Intake:
    """Leaves the place's `Run` in `scope["run"]`, and the body in `scope["body"]`."""

    def __init__(self, app: ASGIApp, worker: Worker, limits: Limits) -> None:
        self._app, self._worker, self._limits = app, worker, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        try:
            self._check_size(int(Headers(scope=scope).get("content-length", 0)))
            with ExitStack() as place:
                run = place.enter_context(self._worker.place())
                if (body := await self._read(receive)) is not None:
                    await self._serve({**scope, "run": run, "body": body}, receive, send, place)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_upload_bytes:
            message = f"the request is over the limit of {self._limits.max_upload_mb:g} MiB"
            raise Refusal(message, code="request_too_large", status=413)

    async def _read(self, receive: Receive) -> bytes | None:
        """None if the client goes first."""
        body, more = bytearray(), True
        while more:
            try:
                message = await asyncio.wait_for(receive(), STALLED_SECONDS)
            except TimeoutError:
                raise Refusal("the request's body stopped arriving", status=408) from None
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
            if message["type"] == "http.response.body" and not message.get("more_body"):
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
            serving.result()  # a fault of ours is raised, and so logged
