"""A training's best validation so far, which `best.json` keeps across interruptions."""

import json
import math

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.training.options import StepOptions

FILE = "best.json"


class Best:
    def __init__(self, options: StepOptions) -> None:
        self._options, self._path = options, options.output_dir / FILE
        self.measure = options.best_by or ("loss" if options.patience else None)
        stored = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self.step: int = stored.get("step", 0)
        self.value: float = stored.get("value", math.inf)

    def is_beaten_by(self, scores: dict[str, float]) -> bool:
        if self.measure and self.measure not in scores:
            raise ValueError(
                f"best_by: validation gives no {self.measure}, only {', '.join(scores)}"
            )
        return bool(self.measure and scores[self.measure] < self.value)

    def update(self, step: int, scores: dict[str, float], writes: bool) -> None:
        self.step, self.value = step, scores[self.measure or ""]
        if writes:
            record = {"measure": self.measure, "step": step, "value": self.value}
            write_text(self._path, json.dumps(record))

    def has_lost_patience(self, step: int) -> bool:
        patience, interval = self._options.patience, self._options.valid_interval
        return bool(patience and self.step and step - self.step >= patience * interval)
