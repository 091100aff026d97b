"""`RESULTS.md` and `results.json`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from espnet_speechgpt.artefacts.versioned import write_versioned
from espnet_speechgpt.artefacts.whole import write_text

FORMAT_VERSION = 1
SCORES = "scores.json"
_TITLES = {
    "transcribe": "transcription",
    "transcribe_new_instructions": "transcription, instructions kept out of training",
    "chat": "spoken questions; errors are the spoken answer's, against its own text",
    "chat_in_text": "spoken questions, answered in text; errors are the transcript's",
    "follow_up": "spoken follow-ups, answered in text; errors are the transcript's",
    "synthesize": "synthesis",
    "synthesize_new_instructions": "synthesis, instructions kept out of training",
    "text2unit": "text-to-unit, vocoded",
    "resynthesize": "resynthesis",
    "recordings": "the judge on the recordings",
}


@dataclass(frozen=True)
class Report:
    model: str
    judge: str
    metrics: Sequence[str]
    sets: dict[str, dict[str, dict[str, Any]]]  # by test set, then by measure

    @classmethod
    def read(cls, model: str, judge: str, metrics: Sequence[str], folders: dict[str, Path]) -> Self:
        """From each test set's score folder."""
        sets = {name: json.loads((folder / SCORES).read_text()) for name, folder in folders.items()}
        return cls(model, judge, metrics, sets)

    def write(self, expdir: Path) -> None:
        results = {"model": self.model, "judge": self.judge, "sets": self.sets}
        write_versioned(expdir / "results.json", FORMAT_VERSION, results)
        write_text(expdir / "RESULTS.md", self.markdown())

    def markdown(self) -> str:
        lines = ["# Results", "", f"Decoded with `{self.model}`. `{self.judge}` judged the speech."]
        for name, measures in self.sets.items():
            lines += ["", f"## {name}", ""]
            rate_titles = "".join(f"{metric.upper()} % | " for metric in self.metrics)
            lines.append(f"| measure | utterances | {rate_titles}right answers % | cut short |")
            lines.append("|---|" + "--:|" * (len(self.metrics) + 3))
            for measure in filter(measures.__contains__, _TITLES):
                scores = measures[measure]
                rates = [scores.get(key) for key in (*self.metrics, "accuracy")]
                cells = ["" if rate is None else f"{rate:.1f}" for rate in rates]
                row = [_TITLES[measure], scores["utterances"], *cells, scores["cut_short"]]
                lines.append(f"| {' | '.join(map(str, row))} |")
        return "\n".join(lines) + "\n"
