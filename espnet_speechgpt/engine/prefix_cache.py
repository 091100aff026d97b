"""The KV caches of recent prompts and replies, for any request that starts as one of them did."""

from collections.abc import Sequence
from os.path import commonprefix

from espnet_speechgpt.backends.interface import KVCache

MAX_BYTES, MAX_ENTRIES = 256 << 20, 64  # the latest entry stays, however large


class PrefixCache:
    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], KVCache] = {}  # the least recently used first

    def longest(self, ids: Sequence[int]) -> KVCache | None:
        """A copy of the longest cached start of `ids`."""
        shared = {key: _shared(key, ids) for key in self._entries}
        if not any(shared.values()):
            return None
        key = max(reversed(shared), key=shared.__getitem__)
        self._entries[key] = self._entries.pop(key)
        return self._entries[key].copy(shared[key])

    def keep(self, ids: Sequence[int], cache: KVCache) -> None:
        """Keep a copy of the start of `cache`, which holds `ids`."""
        shared = {key: _shared(key, ids) for key in self._entries}
        if not ids or len(ids) in shared.values():
            return
        entries = {k: v for k, v in self._entries.items() if shared[k] < len(k)}
        entries[tuple(ids)] = cache.copy(len(ids))
        size = sum(each.nbytes for each in entries.values())
        while len(entries) > (1 if size > MAX_BYTES else MAX_ENTRIES):
            size -= entries.pop(next(iter(entries))).nbytes
        self._entries = entries


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    return len(commonprefix([tuple(first), tuple(second)]))  # noqa: RUF071
