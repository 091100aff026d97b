"""Loading data on other threads while a GPU works."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def prefetched[T, R](load: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """As `map`, with the next `threads` items being loaded meanwhile."""
    if not threads:
        yield from map(load, items)
        return
    with ThreadPoolExecutor(threads, "prefetch") as pool:
        loading = deque[Future[R]]()
        for item in items:
            loading.append(pool.submit(load, item))
            if len(loading) > threads:
                yield loading.popleft().result()
        while loading:
            yield loading.popleft().result()
