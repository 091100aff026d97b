"""Sorting more rows than memory holds."""

import json
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from typing import Any


class SortedRows:
    """(key, value) rows in a temporary SQLite file. Equal keys keep their order.

    Values come back as JSON gives them: a tuple as a list.
    """

    def __init__(self, rows: Iterable[tuple[str, Any]]) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        try:
            self._database.execute("CREATE TABLE rows (key, value)")
            encoded = ((key, json.dumps(value, ensure_ascii=False)) for key, value in rows)
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", encoded)
            self._database.execute("CREATE INDEX by_key ON rows (key)")
        except sqlite3.OperationalError as error:
            raise OSError(f"can't sort in a temporary file ({error}): set TMPDIR") from None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for key, value in self._database.execute("SELECT * FROM rows ORDER BY key, rowid"):
            yield key, json.loads(value)
