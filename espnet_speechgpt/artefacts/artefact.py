"""A stage's result: a folder named after what it was made from."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.atomic import PARTIAL, naming_a_full_disk, sync
from espnet_speechgpt.artefacts.fingerprint import fingerprint
from espnet_speechgpt.artefacts.versioned import write_versioned
from espnet_speechgpt.settings import changed

FORMAT_VERSION = 1
_IS_HASH = re.compile("[0-9a-f]{10}")  # of data, or of an earlier result


@dataclass(frozen=True)
class Artefact:
    """A folder named after its inputs' hash, so that it is never stale or overwritten."""

    parent: Path
    name: str
    stage: int
    made_from: dict[str, Any]
    version: int = 1  # of the code that makes it

    @property
    def key(self) -> str:
        inputs = self.made_from if self.version == 1 else [self.made_from, self.version]
        return fingerprint(inputs)[:10]

    @property
    def path(self) -> Path:
        return self.parent / f"{self.name}-{self.key}"

    @property
    def done(self) -> bool:
        return self.path.is_dir()

    def require(self) -> Path:
        if not self.done:
            raise ValueError(
                f"{self.parent / self.name} has not been made from the current data and "
                f"settings{self.differences()}: run stage {self.stage} first"
            )
        return self.path

    def differences(self) -> str:
        """How it differs from the latest result of its name, in brackets. Without one, nothing."""
        paths = self.parent.glob(f"{glob.escape(self.name)}-{'[0-9a-f]' * 10}/record.json")
        if not (latest := max(paths, key=os.path.getmtime, default=None)):
            return ""
        record, now = (
            json.loads(latest.read_bytes()),
            json.loads(json.dumps(self.made_from, default=str)),
        )
        changes = [
            name if _IS_HASH.search(f"{old} {new}") else f"{name} is {new}, not {old}"
            for name, old, new in changed(record.get("made_from", {}), now)
        ]
        shown = "; ".join(change[:80] for change in changes[:4]) or "the stage's version"
        return f" (it differs from {latest.parent.name} in: {shown})"

    @contextmanager
    def building(self, resume: bool = False) -> Iterator[Path]:
        """Yield a folder to fill. With `resume`, it holds what an interrupted run left."""
        partial = self.path.with_name(f"{self.path.name}.partial")
        if partial.exists() and not resume:
            shutil.rmtree(partial)
        partial.mkdir(parents=True, exist_ok=True)
        with naming_a_full_disk(partial):
            yield partial
        record = {"stage": self.stage, "version": self.version, "made_from": self.made_from}
        write_versioned(partial / "record.json", FORMAT_VERSION, record)
        for path in filter(Path.is_file, partial.rglob("*")):
            if path.name.startswith(PARTIAL):  # left by a job that was killed
                path.unlink()
            else:
                sync(path)
        partial.rename(self.path)
