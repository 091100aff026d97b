"""Scoring a decoded test set."""

import json
import logging
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import soundfile

from espnet_speechgpt.cluster.progress import PROGRESS
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.evaluation.metrics import METRICS, error_rate
from espnet_speechgpt.evaluation.report import SCORES

if TYPE_CHECKING:
    from espnet_speechgpt.evaluation.judge import Judge

type Record = dict[str, Any]

log = logging.getLogger(__name__)


def score_set(
    decoded: Path,
    judge: Callable[[], "Judge"],
    normalize: Normalizer,
    metrics: Sequence[str],
    folder: Path,
) -> None:
    """Write the scores, and each record again with the hypothesis that was scored."""
    scores = {}
    for path in sorted(decoded.glob("*.jsonl")):
        records = list(map(json.loads, path.read_bytes().splitlines()))
        for record in records:
            record.setdefault("hypothesis", record["text"])
        if spoken := [record for record in records if "audio" in record]:
            log.info("%s%s: judging %d clips", PROGRESS, path.stem, len(spoken))
            spell_numbers = not any(c.isdigit() for r in records for c in r["reference"])
            for batch in batched(spoken, 64):
                clips = [soundfile.read(decoded / r["audio"], dtype="float32")[0] for r in batch]
                for record, heard in zip(
                    batch, judge().transcribe(clips, spell_numbers), strict=True
                ):
                    record["hypothesis"] = heard
        lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
        (folder / path.name).write_text("".join(lines), encoding="utf-8")
        scores[path.stem] = summarize(records, normalize, metrics)
    (folder / SCORES).write_text(json.dumps(scores, indent=2))


def summarize(
    records: list[Record], normalize: Normalizer, metrics: Sequence[str]
) -> dict[str, float | None]:
    references, hypotheses = (
        [normalize(record[key] or "") for record in records] for key in ("reference", "hypothesis")
    )
    summary = {
        "utterances": len(records),
        **{name: error_rate(references, hypotheses, METRICS[name]) for name in metrics},
        "cut_short": sum(record["finish_reason"] != "stop" for record in records),
    }
    if "answers" in records[0]:
        right = sum(normalize(r["text"]) in map(normalize, r["answers"]) for r in records)
        summary["accuracy"] = 100 * right / len(records)
    return summary
