"""What a stage declares."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.recipe.configuration import Configuration
from espnet_speechgpt.recipe.reuse import Given

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Result(Artefact):
    fill: Callable[[Path], None]  # writes the result into the folder that it is given
    resumes: bool = True  # it can go on from what an interrupted run left there
    forecast: Callable[[], Iterable[object]] = tuple  # lines on its data and cost, for a dry run

    @property
    def model(self) -> Path:
        """The finished result's `model/`, which lies beside its logs."""
        return self.require() / "model"


@dataclass(frozen=True)
class Stage:
    number: int
    title: str
    results: Callable[[Configuration], Iterable[Result | Given]] = lambda _: ()
    skipped: Callable[[Configuration], str | None] = lambda _: None  # the reason, if it is
    always: Callable[[Configuration], None] | None = None  # runs after the results, every time
    preview: Callable[[Configuration], None] = lambda _: log.info("would run")  # of `always`
    frozen: bool | None = None  # whether it is the frozen way's or the paper's, if not of both

    def belongs_to(self, config: Configuration) -> bool:
        return self.frozen in (None, config.frozen)
