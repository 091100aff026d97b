"""Scoring a decoded set."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import soundfile

from espnet_speechgpt.cluster.progress import PROGRESS, Progress
from espnet_speechgpt.corpus.records import write_records
from espnet_speechgpt.corpus.words import METRICS
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.metrics import Parts, edits, ratio
from espnet_speechgpt.evaluation.report import SCORES

if TYPE_CHECKING:
    from espnet_speechgpt.evaluation.judge import Judge

type Record = dict[str, Any]

BATCH_SIZE = 32  # clips between two lines of progress
log = logging.getLogger(__name__)


def score_set(
    decoded: Path,
    judge: Callable[[], "Judge"] | None,
    comparer: Comparer,
    metrics: Sequence[str],
    folder: Path,
) -> None:
    """Write the scores, and each record again with the hypothesis that was scored.

    Without a `judge`, speech gets no error rate.
    """
    scores = {}
    for path in sorted(decoded.glob("*.jsonl")):
        records = list(map(json.loads, path.read_bytes().splitlines()))
        for record in records:
            if "text" in record:
                record.setdefault("hypothesis", record["text"])
        spoken = [record for record in records if "audio" in record]
        for record in () if judge else spoken:
            for key in {"reference", "contains"} & record.keys():
                del record[key]
        if spoken and judge:
            log.info("%s%s: judging %d clips", PROGRESS, path.stem, len(spoken))
            progress = Progress("clip", len(spoken))
            for number, batch in enumerate(batched(spoken, BATCH_SIZE)):
                if number:
                    progress.report(number * BATCH_SIZE)
                clips = [soundfile.read(decoded / r["audio"], dtype="float32")[0] for r in batch]
                for record, heard in zip(batch, judge().transcribe(clips), strict=True):
                    record["hypothesis"] = heard
        write_records(folder / path.name, records)
        scores[path.stem] = summarize(records, comparer, metrics)
    (folder / SCORES).write_text(json.dumps(scores, indent=2))


def summarize(records: list[Record], comparer: Comparer, metrics: Sequence[str]) -> Record:
    """A measure's scores, with rates in percent, and their intervals under `intervals`."""
    summary: Record = {"utterances": len(records)}
    if "finish_reason" in records[0]:
        summary["cut_short"] = sum(record["finish_reason"] != "stop" for record in records)
    if "units" in records[0]:
        counts = Counter(unit for record in records for unit in record["units"])
        shares = [count / counts.total() for count in counts.values()]
        summary["used"] = len(counts)
        summary["perplexity"] = math.exp(-sum(share * math.log(share) for share in shares))
    each, intervals = [parts_of(record, comparer, metrics) for record in records], {}
    for name in each[0]:
        parts: Parts = [added[name] for added in each]
        shown = math.exp if name == "perplexity" else lambda share: 100 * share
        value, *interval = map(shown, score) if (score := ratio(parts)) else [None]
        summary[name], intervals[name] = value, interval or None
    return summary | {"intervals": intervals}


def parts_of(
    record: Record, comparer: Comparer, metrics: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """What one record adds to the numerator and the denominator of each score that it has."""
    parts: dict[str, tuple[float, float]] = {}
    hypothesis = record.get("hypothesis") or ""  # a missing one is all deletions
    if "reference" in record:
        pair = list(map(comparer.normalize, (record["reference"] or "", hypothesis)))
        parts |= {name: edits(pair[0], pair[1], METRICS[name]) for name in metrics}
    if "answers" in record:
        parts["accuracy"] = any(comparer.equal(record["text"], a) for a in record["answers"]), 1
    if "contains" in record:
        parts["accuracy"] = (
            any(comparer.holds(hypothesis, a) for a in record["contains"].split("|")),
            1,
        )
    if "margin" in record:
        parts["accuracy"] = (1 + (record["margin"] > 0) - (record["margin"] < 0)) / 2, 1
    if "nats" in record:
        parts["perplexity"] = record["nats"], record["tokens"]
    return parts
