"""Continuous batching: every request's next tokens go through the LM together.

A request is a generator. It yields a `Pass` to be sent the LM's `Output`, and anything else for its
reader. The LM runs only while some reader waits, and then for every request, so each joins at the
next step. One leaves when it ends, or when its reader is closed or dropped.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from espnet_speechgpt.backends.interface import KVCache
from espnet_speechgpt.engine.prefix_cache import PrefixCache
from espnet_speechgpt.priority import current_priority, give_way

if TYPE_CHECKING:
    from espnet_speechgpt.engine.runner import Runner

BATCH_SIZE = 32  # requests that one caller keeps in the batch


@dataclass(frozen=True, eq=False)
class Head:
    """Which logits a pass needs. Passes that share one are scored together."""

    speech_only: bool = False  # the logits start at the first unit
    allowed: torch.Tensor | None = None  # a mask on the LM's device; the others are -inf
    top: int = 0  # only so many leave the device, the highest first


ALL_LOGITS = Head()


class Pass(NamedTuple):
    """Tokens to append to one request's sequences, of which a beam search has several."""

    caches: list[KVCache]
    ids: list[list[int]]
    added: torch.Tensor | None = None  # to the last embeddings of the first
    head: Head | None = ALL_LOGITS
    scored: int = 1  # each sequence's last tokens that get logits


class Output(NamedTuple):
    states: list[torch.Tensor]  # (tokens, width) for each sequence
    logits: torch.Tensor  # (scored tokens, vocabulary or top), on the CPU
    ids: torch.Tensor | None = None  # of the top ones


class Prefilled(NamedTuple):
    cache: KVCache
    output: Output
    reused: int  # tokens that the prefix cache held, and that have no states


type Job[T] = Generator[Pass | T, Output]
type Subjob[R] = Generator[Any, Output, R]  # yields only passes, and returns its result
type Reader[T] = Generator[T | None]


class _Running[T]:
    def __init__(self, job: Job[T]) -> None:
        self.job, self.priority = job, current_priority()
        self.unread: deque[T] = deque()
        self.waiting: Pass | None = None
        self.error: BaseException | None = None
        self.done = False

    def resume(self, output: Any) -> None:
        """Run the job up to its next pass. Its errors are for its own reader."""
        try:
            while not isinstance(step := self.job.send(output), Pass):
                self.unread.append(step)
                output = None
            self.waiting = step
        except StopIteration:
            self.done = True
        except Exception as error:
            self.error, self.done = error, True


class Scheduler:
    def __init__(self, runner: "Runner") -> None:
        self._runner, self.prefixes = runner, PrefixCache()
        self._running = WeakKeyDictionary[_Running, None]()  # in the order of arrival
        self._lock = threading.Lock()

    def run[T](self, jobs: Iterable[Job[T]], width: int = BATCH_SIZE) -> Iterator[Reader[T]]:
        """Yield each job's reader, which gives its values, and None before each wait for the LM.

        While one is read, later jobs start, so that `width` are unfinished.
        """
        jobs, ahead = iter(jobs), deque[_Running[T]]()

        def fill(room: int) -> None:
            while sum(not each.done for each in ahead) < room and len(ahead) < 4 * width:
                if (job := next(jobs, None)) is None:
                    return
                ahead.append(running := _Running(job))
                with self._lock, torch.inference_mode():
                    running.resume(None)
                    self._running[running] = None

        def read(running: _Running[T]) -> Reader[T]:
            try:
                while not running.done or running.unread:
                    if running.unread:
                        yield running.unread.popleft()
                        continue
                    fill(width - 1)
                    yield None
                    give_way()
                    self._step(running)
            finally:
                running.done = True
            if running.error:
                raise running.error

        fill(1)
        while ahead:
            yield read(ahead.popleft())
            fill(1)

    def prefill(
        self,
        ids: list[int],
        reusable: int | None = None,
        added: torch.Tensor | None = None,
        head: Head | None = ALL_LOGITS,
    ) -> Subjob[Prefilled]:
        """Run a prompt, less its cached start, in parts that keep nobody waiting for long.

        Only its first `reusable` tokens may be cached. `added` goes onto its last embeddings.
        """
        backend, plain = self._runner.backend, len(ids) - (0 if added is None else len(added))
        shared = ids[:plain][:reusable]
        cache = self.prefixes.longest(shared[: len(ids) - 1]) or backend.new_cache()
        reused, states = cache.length, []
        for start in range(reused, len(ids), backend.max_rows):
            stop = start + backend.max_rows
            more = None if added is None else added[max(0, start - plain) : max(0, stop - plain)]
            output = yield Pass(
                [cache], [ids[start:stop]], more, head if stop >= len(ids) else None
            )
            states += output.states
        self.prefixes.keep(shared, cache)
        return Prefilled(cache, output._replace(states=[torch.cat(states)]), reused)

    def cache_of(self, ids: list[int]) -> Subjob[KVCache]:
        """A KV cache of its own that holds `ids`."""
        cache = self.prefixes.longest(ids) or self._runner.backend.new_cache()
        if cache.length == len(ids):
            return cache
        return (yield from self.prefill(ids, head=None)).cache

    @property
    def spare_rows(self) -> int:
        """The tokens that a request may add to its next step at almost no cost to anyone."""
        running = sum(not each.done for each in self._running)
        return self._runner.backend.cheap_rows - 1 if running <= 1 else 0

    def _step(self, reader: _Running) -> None:
        """One pass of the LM for all who wait and are as urgent, unless `reader` needs none now."""
        with self._lock, torch.inference_mode():
            reader.priority = current_priority()
            if reader.done or reader.unread:
                return
            batch = self._admitted(reader)
            try:
                for running, output in zip(batch, self._forward([*batch.values()]), strict=True):
                    running.resume(output)
            except BaseException as error:  # even Ctrl-C, which leaves the caches half written
                stopped = RuntimeError("another caller was interrupted in this reply's batch")
                for running in batch:
                    running.error = error if isinstance(error, Exception) else stopped
                    running.done = True
                raise

    def _admitted(self, reader: _Running) -> dict[_Running, Pass]:
        """Every request that is decoding, and prompts in the order of arrival while they fit."""
        batch, room = {}, self._runner.backend.max_rows
        for running in list(self._running):
            if running.done:
                del self._running[running]
            elif running.priority >= reader.priority and (step := running.waiting):
                is_prompt = len(step.ids[0]) > 1
                if not is_prompt or room > 0:
                    batch[running] = step
                    room -= is_prompt * len(step.ids[0])
        return batch

    def _forward(self, passes: list[Pass]) -> list[Output]:
        rows = [(step, n) for step in passes for n in range(len(step.ids))]
        flat = iter(
            self._runner.run(
                [step.caches[n] for step, n in rows],
                [step.ids[n] for step, n in rows],
                [None if n else step.added for step, n in rows],
            )
        )
        states = [[next(flat) for _ in step.ids] for step in passes]
        outputs = [Output(each, torch.empty(0)) for each in states]
        for head in filter(None, {step.head for step in passes}):
            numbers = [n for n, step in enumerate(passes) if step.head is head]
            last = torch.cat([each[-passes[n].scored :] for n in numbers for each in states[n]])
            sizes = [len(states[n]) * passes[n].scored for n in numbers]
            parts = zip(*(each.split(sizes) for each in self._scored(last, head)), strict=True)
            for n, scored in zip(numbers, parts, strict=True):
                outputs[n] = Output(states[n], *scored)
        return outputs

    def _scored(self, states: torch.Tensor, head: Head) -> list[torch.Tensor]:
        """Return [the logits], or [the top ones, their ids]. The host waits for the device once."""
        logits = self._runner.logits(states, head.speech_only)
        if head.allowed is not None:
            logits = logits[:, : len(head.allowed)].where(head.allowed, -torch.inf)
        if not head.top:
            return [logits.cpu()]
        count = min(head.top, logits.shape[1])
        top, ids = logits.max(1, keepdim=True) if count == 1 else logits.topk(count)
        top, ids = torch.stack([top, ids.to(top)]).cpu()  # float32 holds any id exactly
        return [top, ids.long()]


def forked(caches: list[KVCache], parents: Sequence[int]) -> list[KVCache]:
    """A cache for each child in a beam search. A parent's first child takes over its own."""
    return [
        caches[parent].copy(caches[parent].length) if parent in parents[:n] else caches[parent]
        for n, parent in enumerate(parents)
    ]


def returning[T](job: Subjob[T]) -> Job[T]:
    """A job that gives its reader what `job` returns."""
    yield (yield from job)


def last[T](reader: Iterable[T | None]) -> T:
    """Read a job to its end, and return its last value."""
    return deque((value for value in reader if value is not None), maxlen=1)[0]
