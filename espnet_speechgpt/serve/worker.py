"""The one thread that runs the model, and the queue before it.

Active requests take turns, one event each. Each is decoded alone, so no other can change its reply.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from espnet_speechgpt.serve.errors import Refusal, shutting_down
from espnet_speechgpt.serve.limits import ServerLimits

_END = object()

# Runs an iterator on the model's thread, when its turn comes.
type Run = Callable[[Iterator[Any]], AsyncIterator[Any]]


class Worker:
    def __init__(self, limits: ServerLimits) -> None:
        self.thread = ThreadPoolExecutor(1, "model")
        self._slots = asyncio.Semaphore(limits.max_active)
        self._places = limits.max_active + limits.max_queue
        self.requests = 0  # being received, waiting, active or being sent
        self.draining = False  # it takes no more

    @contextmanager
    def place(self) -> Iterator[Run]:
        """A place in the queue. Leaving it stops whatever was run from it."""
        if self.draining:
            raise shutting_down()
        if self.requests >= self._places:
            message = f"the server is busy with {self._places} requests: try again shortly"
            raise Refusal(message, None, "rate_limit_exceeded", 429, {"Retry-After": "1"})
        tasks: list[asyncio.Task[None]] = []

        async def run(items: Iterator[Any]) -> AsyncIterator[Any]:
            # The model runs ahead of the reader, so that a slow one holds nobody up.
            queue: asyncio.Queue[Any] = asyncio.Queue()
            tasks.append(asyncio.create_task(self._produce(items, queue)))
            while (item := await queue.get()) is not _END:
                if isinstance(item, Exception):
                    raise item
                yield item

        self.requests += 1
        try:
            yield run
        finally:
            self.requests -= 1
            for task in tasks:
                task.cancel()

    async def _produce(self, items: Iterator[Any], queue: asyncio.Queue[Any]) -> None:
        async with self._slots:
            item = None
            while item is not _END and not isinstance(item, Exception):
                try:
                    item = await asyncio.wrap_future(self.thread.submit(next, items, _END))
                except Exception as error:
                    item = error
                queue.put_nowait(item)
