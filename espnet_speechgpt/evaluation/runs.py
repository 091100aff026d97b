"""Comparing two runs: the settings that differ, and the scores, with paired intervals."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.records import read_records
from espnet_speechgpt.evaluation.metrics import Score, difference
from espnet_speechgpt.evaluation.report import COLUMNS, TITLES, Report, as_markdown
from espnet_speechgpt.evaluation.scoring import parts_of
from espnet_speechgpt.settings import changed

FORMAT_VERSION = 1
FILE = "run.json"  # beside results.json
_RATES = ("wer", "cer", "accuracy")


def write_run(folder: Path, settings: dict[str, Any], scored: dict[str, Path]) -> None:
    places = {name: os.path.relpath(path, folder) for name, path in scored.items()}
    write_versioned(folder / FILE, FORMAT_VERSION, {"settings": settings, "scored": places})


class Run:
    def __init__(self, folder: Path) -> None:
        if not (folder / "results.json").is_file():
            raise ValueError(f"{folder} has no results.json: name an --expdir, or a --tag in one")
        self.folder, self.report = folder, Report.load(folder)
        own = read_versioned(folder / FILE, FORMAT_VERSION) if (folder / FILE).exists() else {}
        self.settings = own.get("settings", {}) | {"decoding": self.report.settings}
        self._scored: dict[str, str] = own.get("scored", {})

    def parts(self, name: str, measure: str) -> dict[tuple, dict[str, tuple[float, float]]]:
        """What each item adds to the scores, by what was asked of the model."""
        path = self.folder / self._scored.get(name, "") / f"{measure}.jsonl"
        records = (record for _, record in read_records(path)) if path.exists() else ()
        comparer = self.report.comparer()
        return {
            (each["id"], each.get("question", each.get("reference"))): parts_of(
                each, comparer, _RATES[:2]
            )
            for each in records
        }


class Change(NamedTuple):
    set: str
    measure: str
    score: str
    first: float
    second: float
    paired: Score | None  # the second less the first, on the items that both have
    items: int


def changes(first: Run, second: Run) -> Iterator[Change]:
    for name, measures in first.report.sets.items():
        others = second.report.sets.get(name, {})
        for measure in (each for each in TITLES if each in measures and each in others):
            before, after = first.parts(name, measure), second.parts(name, measure)
            for score in (*_RATES, "perplexity"):
                values: Any = measures[measure].get(score), others[measure].get(score)
                if None not in values:
                    keys = [
                        key for key in before if score in after.get(key, {}) and score in _RATES
                    ]
                    paired = difference(
                        *([run[key][score] for key in keys] for run in (before, after))
                    )
                    yield Change(name, measure, score, values[0], values[1], paired, len(keys))


def comparison(first: Run, second: Run, as_json: bool) -> str:
    settings, scores = list(changed(first.settings, second.settings)), list(changes(first, second))
    if as_json:
        listed = {name: [old, new] for name, old, new in settings}
        return json.dumps({"settings": listed, "scores": [each._asdict() for each in scores]})
    rows = [
        [name, *(json.dumps(v, ensure_ascii=False)[:60] for v in pair)] for name, *pair in settings
    ]
    lines = [f"A is {first.folder}, and B is {second.folder}.", ""]
    lines += as_markdown([["setting", "A", "B"], *rows]) if rows else ["No setting differs."]
    table = [["score", "A", "B", "B less A", "items"]]
    for each in scores:
        is_clear = each.paired and (each.paired.low > 0 or each.paired.high < 0)
        paired = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*each.paired) if each.paired else "not paired"
        title = f"{each.set}: {TITLES[each.measure]}, {COLUMNS[each.score]}"
        values = (f"{value:.1f}" for value in (each.first, each.second))
        table.append([title, *values, paired + " *" * bool(is_clear), str(each.items)])
    note = "Intervals are 95%, from resampling the items that both runs have. * leaves out zero."
    lines += ["", *as_markdown(table), "", note] if scores else ["", "They share no measure."]
    return "\n".join(lines)
