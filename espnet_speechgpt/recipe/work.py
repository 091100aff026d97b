"""One piece of a stage's work."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from espnet_speechgpt.artefacts.artefact import Artefact


class Work(NamedTuple):
    result: Artefact
    fill: Callable[[Path], None]  # writes the result into the folder that it is given
    resumes: bool = False  # it can go on from what an interrupted run left there
