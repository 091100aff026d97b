"""A user's list of recordings, as a table or as records, with its columns found by their names."""

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice, product, takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from espnet_speechgpt.corpus.columns import (
    Columns,
    NotAList,
    find_roles,
    matching,
    plain,
    unexplained,
)
from espnet_speechgpt.corpus.containers import TABLE_SUFFIXES
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.corpus.text import read_raw_lines, suffix_of

RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", *TABLE_SUFFIXES)
DELIMITERS = "\t,;|"
TITLE_LINES = 20  # that may stand above the header
SEARCHED_LINES = 500  # for a row whose audio is there
NEMO = "nemo"  # in a row: its list is NeMo's, where a duration counts even without an offset
_FESTVOX = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
_TIMES = re.compile(r"\d+\.\d+\s+\d+\.\d+\s")

type Row = dict[str, str]  # by role
type Line = tuple[int, str]


def read_list(
    path: Path, columns: Columns, ignored: Sequence[str], is_audio: Callable[[str], bool]
) -> Iterator[tuple[str, Row]]:
    """Yield each row with its place, as `file:line`. `NotAList` comes before the first, if ever."""
    if suffix_of(path) in RECORD_SUFFIXES or _starts_with_a_record(path):
        rows = _record_rows(path, columns, ignored)
    else:
        rows = _table_rows(path, columns, ignored, is_audio)
    for number, row in rows:
        if not row["audio"]:
            raise ValueError(f"{path}:{number}: the row names no audio file")
        yield f"{path}:{number}", row


def _starts_with_a_record(path: Path) -> bool:
    return next(read_raw_lines(path), (0, ""))[1].lstrip().startswith('{"')


def read_columns(
    path: Path, names: dict[str, str], optional: Collection[str] = ()
) -> Iterator[tuple[int, Row]]:
    """Yield (line, row) of a table with a column for each role, under one of its `names`.

    A table that has no other column may lack the `optional` roles.
    """
    lines = read_raw_lines(path)
    opening = list(islice(lines, TITLE_LINES))
    known = {role: [plain(name) for name in listed.split()] for role, listed in names.items()}
    for start, delimiter in product(range(len(opening)), DELIMITERS):
        header = list(map(plain, _split_line(opening[start][1], delimiter)))
        roles = {r: header.index(n) for r in known for n in reversed(known[r]) if n in header}
        is_plain = len(roles) == len(header) and set(names) <= {*roles, *optional}
        if len(roles) == len(names) or is_plain:
            break
    else:
        wanted = ", ".join(listed.split()[0] for listed in names.values())
        raise ValueError(f"{path}: found no header with the columns {wanted}")
    for number, cells in table_cells(chain(opening[start + 1 :], lines), delimiter, path):
        if not any(cells) or list(map(plain, cells)) == header:
            continue
        row = {role: "".join(cells[index : index + 1]) for role, index in roles.items()}
        if any(cells[len(header) :]):
            raise ValueError(f"{path}:{number}: the row has {len(cells)} cells, not {len(header)}")
        if lacking := [role for role in row if not row[role]]:
            raise ValueError(f"{path}:{number}: the row has no {lacking[0]}")
        yield number, row


def sheet_records(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row of a table by its header's names, which are on the first line that has several."""
    lines = (line for line in read_raw_lines(path) if not line[1].startswith("sep="))
    for _, line in lines:
        delimiter = max(DELIMITERS, key=lambda each: len(_split_line(line, each)))
        if sum(map(bool, header := _split_line(line, delimiter))) > 1:
            break
    else:
        raise ValueError(f"{path}: found no header, such as `question,answer`")
    for number, cells in table_cells(lines, delimiter, path):
        if any(cells[len(header) :]):
            raise ValueError(f"{path}:{number}: the row has {len(cells)} cells, not {len(header)}")
        if any(cells) and cells != header:
            yield number, dict(zip(header, cells, strict=False))


def _record_rows(path: Path, columns: Columns, ignored: Sequence[str]) -> Iterator[tuple[int, Row]]:
    keys: dict[str, Any] = {}  # an unlabelled record may leave its text out
    for number, record in read_records(path):
        if not isinstance(record, dict):
            raise (ValueError if keys else NotAList)(f"{path}:{number}: expected a JSON object")
        keys |= record
    header = list(keys)
    # Hugging Face's tables also have a column with the audio's name on its author's machine.
    if embedded := [
        k for k, v in keys.items() if isinstance(v, dict) and {"location", "path"} & {*v}
    ]:
        columns = {"audio": embedded[0]} | columns
    roles, unknown = find_roles(header, columns, ignored, str(path)) if header else ({}, [])
    for number, record in read_records(path):
        row, place = {NEMO: "yes"} if "audio_filepath" in keys else {}, f"{path}:{number}"
        for role, index in roles.items():
            value = record.get(header[index])
            if role == "audio" and isinstance(value, dict):
                value = value.get("location") or value.get("path")
            if isinstance(value, dict | list | bool | bytes):
                raise ValueError(f"{place}: {header[index]} must be a string or a number")
            row[role] = cell_text(value)
        if filled := [header[index] for index in unknown if cell_text(record.get(header[index]))]:
            raise unexplained(filled[0], place)
        yield number, {"audio": ""} | row


def cell_text(value: Any) -> str:
    """pandas writes an empty cell as NaN, which alone differs from itself."""
    return "" if value is None or value != value else str(value).strip()


class _Start(NamedTuple):
    """A table's first line."""

    number: int  # in the file
    delimiter: str
    cells: list[str]
    is_header: bool


def _table_rows(
    path: Path, columns: Columns, ignored: Sequence[str], is_audio: Callable[[str], bool]
) -> Iterator[tuple[int, Row]]:
    if not (opening := list(islice(read_raw_lines(path), SEARCHED_LINES))):
        return
    first, delimiter, header, named = _find_start(opening, columns, is_audio, path)
    place = f"{path}:{first}"
    if not named and not columns:
        if any(header[2:]):
            numbered = ", ".join(f"{n} is {cell[:30]!r}" for n, cell in enumerate(header, 1))
            raise ValueError(
                f"{place}: with no header, these {len(header)} columns are ambiguous ({numbered}): "
                "add one, or number them as in --columns audio=1,text=2,speaker=3"
            )
        second = "speaker" if re.search("spk|speaker", path.stem.lower()) else "text"
        columns = {"audio": "1", "text": ""} | ({second: "2"} if header[1:] else {})
    roles, unknown = find_roles(header if named else [""] * len(header), columns, ignored, place)
    lines, width = (line for line in read_raw_lines(path) if line[0] >= first), 0
    for number, cells in table_cells(lines, delimiter, path):
        if not any(cells) or (named and cells == header):  # joined files repeat the header
            continue
        row = {role: "".join(cells[index : index + 1]) for role, index in roles.items()}
        short = len(cells) <= max(roles.values()) and not is_audio(row["audio"])
        # A delimiter in a text pushes the later cells along, and the last may be empty.
        width = width or max(len(cells), len(header))
        is_pushed = len(cells) > width and roles.get("text", width) < len(header) - 1
        if short or is_pushed or any(cells[len(header) :]):
            raise ValueError(
                f"{path}:{number}: the row has {len(cells)} cells, not {len(header)}: "
                f"quote any text that holds {delimiter!r} or a line break"
            )
        if delimiter == " " and _TIMES.match(row.get("text", "")):
            raise ValueError(f"{path}:{number}: the text starts with times: list them in a CSV")
        if filled := [header[index] for index in unknown if any(cells[index : index + 1])]:
            raise unexplained(filled[0], f"{path}:{number}")
        if delimiter != ",":  # then a comma in a number is a decimal one
            row |= {r: row[r].replace(",", ".") for r in ("start", "end", "duration") if r in row}
        yield number, row


def _find_start(
    lines: list[Line], columns: Columns, is_audio: Callable[[str], bool], path: Path
) -> _Start:
    by_name = {role: name for role, name in columns.items() if not name.isdecimal()}
    for index, (number, line) in enumerate(lines):
        ways = {d: _split_line(line, d) for d in DELIMITERS if d in line}
        ways = {d: cells for d, cells in ways.items() if cells[1:]} or {",": _split_line(line, ",")}
        for delimiter, cells in ways.items():
            # A sentence may end in a word that is also a file's name.
            if any(map(is_audio, filter(None, cells))) and not _is_spaced(
                lines, line, is_audio, cells
            ):
                return _first_row(lines[: index + 1], delimiter, len(cells))
        if _is_spaced(lines, line, is_audio, []):
            return _first_row(lines[: index + 1], " ", 2)
        for delimiter, cells in ways.items() if index < TITLE_LINES else ():
            roles = [role for role in ("audio", "id", "text") if matching(cells, role, by_name)]
            if roles and not (roles == ["text"] and any(d in cells[0] for d in DELIMITERS)):
                return _Start(number, delimiter, cells, True)
    raise NotAList(
        f"{path}: found no header with a column such as `path` or `audio`, and no row that "
        "names an audio file"
    )


def _is_spaced(
    lines: list[Line], line: str, is_audio: Callable[[str], bool], cells: list[str]
) -> bool:
    """Whether a line is `id text` among others of the kind, and its own `cells` are no better."""

    def fits(line: str) -> bool:
        words = _split_line(line, " ")
        return len(words) == 2 and is_audio(words[0])

    if not fits(line) or (cells and is_audio(cells[0])):
        return False
    return 4 * sum(fits(each) for _, each in lines) >= len(lines)


def _first_row(lines: list[Line], delimiter: str, width: int) -> _Start:
    """Earlier lines of the last one's shape are rows whose audio is missing, and no titles."""

    def is_row(line: Line) -> bool:
        cells = _split_line(line[1], delimiter)
        return len(cells) == width and all(cells[:2]) and not cells[0].startswith(("sep=", "#"))

    number, line = [lines[-1], *takewhile(is_row, reversed(lines[:-1]))][-1]
    return _Start(number, delimiter, _split_line(line, delimiter), False)


def _split_line(line: str, delimiter: str) -> list[str]:
    """A line's cells. Quotation marks that don't parse as CSV are kept as text."""
    if delimiter == " ":
        festvox = _FESTVOX.fullmatch(line.strip())
        return list(festvox.groups()) if festvox else line.strip().split(maxsplit=1)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def table_cells(
    lines: Iterator[Line], delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    lines = _Lines(lines)
    for number, line in lines:
        if delimiter in "\t|" and line.count('"') % 2 and f'{delimiter}"' in line:
            # Most such files quote nothing, so only a close that soon follows makes one cell.
            following = list(islice(lines, 3))
            rest = list(
                takewhile(lambda each: delimiter not in each[1].partition('"')[0], following)
            )
            count = next((n for n, (_, text) in enumerate(rest, 1) if text.count('"') % 2), 0)
            line += "".join(text for _, text in following[:count])
            lines.given_back.extendleft(reversed(following[count:]))
        if delimiter in "\t| ":
            yield number, _split_line(line, delimiter)
            continue
        record = chain([line], (line for _, line in lines))  # a quoted cell may span lines
        try:
            cells = next(
                csv.reader(record, delimiter=delimiter, strict=True, skipinitialspace=True)
            )
        except csv.Error as error:
            raise ValueError(
                f'{path}:{number}: a quotation mark is unmatched ({error}): write one as ""'
            ) from None
        yield number, [cell.strip() for cell in cells]


class _Lines:
    """An iterator to which lines can be given back."""

    def __init__(self, lines: Iterator[Line]) -> None:
        self._lines, self.given_back = lines, deque[Line]()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Line:
        return self.given_back.popleft() if self.given_back else next(self._lines)
