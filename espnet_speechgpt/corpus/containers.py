"""Files that hold many recordings: Hugging Face's Parquet and Arrow, and WebDataset's tar.

An scp file names one as `path:number`, by its row or by its header's offset.
"""

import tarfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

TABLE_SUFFIXES, TAR = (".parquet", ".arrow"), ".tar"


def is_container(path: str) -> bool:
    return path.lower().endswith((*TABLE_SUFFIXES, TAR))


def location(path: Path, number: int) -> str:
    return f"{path}:{number:012}"  # so that they sort as they are stored


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, tarfile.TarError, OSError, LookupError, StopIteration) as error:
        raise ValueError(f"{path}: not a whole {path.suffix[1:]} file ({error})") from None


def table_records(path: Path) -> Iterator[dict[str, Any]]:
    """A table's rows. Embedded audio is not loaded: its cell is `{"location": ...}`."""
    import pyarrow.parquet

    with _naming_faults(path):
        if path.suffix.lower() == ".arrow":
            schema, batches = (table := _arrow_table(path)).schema, table.to_batches(256)
        else:
            schema = (file := pyarrow.parquet.ParquetFile(path)).schema_arrow
            batches = file.iter_batches(64)
        audio, number = _audio_column(schema, path), 0
        for batch in batches:
            records = batch.drop_columns([audio] if audio else []).to_pylist()
            for row, record in enumerate(records):
                if audio and (cell := batch[audio][row]).is_valid and cell["bytes"].is_valid:
                    record[audio] = {"location": location(path, number)}
                elif audio:
                    record[audio] = cell.as_py()
                number += 1
                yield record


def _audio_column(schema: Any, path: Path) -> str | None:
    names = [f.name for f in schema if "bytes" in getattr(f.type, "names", ())]
    if len(names) > 1:
        raise ValueError(f"{path} embeds files in {' and '.join(names)}: save it with only one")
    return next(iter(names), None)


def _arrow_table(path: Path) -> Any:
    import pyarrow

    return pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()


def tar_members(path: Path) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    with _naming_faults(path), tarfile.open(path, "r:") as archive:
        yield from ((member, archive) for member in archive if member.isfile())


def read_embedded(path: Path, number: int) -> bytes:
    """The audio file at a `location`."""
    with _naming_faults(path):
        if path.suffix.lower() == TAR:
            with path.open("rb") as file:
                file.seek(number)
                member = tarfile.open(fileobj=file, mode="r:").next()  # noqa: SIM115
                file.seek(member.offset_data if member else 0)
                return file.read(member.size if member else 0)
        stamp = path.stat().st_mtime_ns
        starts = _group_starts(path, stamp)
        group = bisect_right(starts, number) - 1
        return _audio_cells(path, stamp, group)[number - starts[group]]["bytes"].as_py()


@lru_cache(4)
def _group_starts(path: Path, stamp: int) -> list[int]:
    import pyarrow.parquet

    if path.suffix.lower() == ".arrow":
        return [0]
    info = pyarrow.parquet.read_metadata(path)
    return [0, *accumulate(info.row_group(n).num_rows for n in range(info.num_row_groups))]


@lru_cache(2)
def _audio_cells(path: Path, stamp: int, group: int) -> Any:
    import pyarrow.parquet

    if path.suffix.lower() == ".arrow":
        table = _arrow_table(path)
    else:
        table = pyarrow.parquet.ParquetFile(path).read_row_group(group)
    return table[_audio_column(table.schema, path)]
