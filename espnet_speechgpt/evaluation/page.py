"""`report.html`: one file with the scores, the training curves, the codebook's use and examples."""

import base64
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from espnet_speechgpt.corpus.audio import SAMPLE_RATE
from espnet_speechgpt.evaluation.charts import Curve, curves
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.report import TITLES, Report
from espnet_speechgpt.evaluation.scoring import Record, parts_of

EXAMPLES = 3  # of the best, and of the worst
MAX_SECONDS = 20  # of one player
_FIELDS = {
    "question": "asked",
    "transcript": "heard",
    "answers": "right",
    "contains": "right",
    "reference": "reference",
    "text": "wrote",
    "hypothesis": "the judge heard",
}
_TERMS = {
    "WER, CER": "The words, or characters, that are wrong, missing or added, for each 100 that "
    "were said. Lower is better.",
    "the judge": "Whisper, which writes down the model's speech so that it can be scored. Its "
    "errors on the real recordings are the best that synthesis can expect.",
    "synthesis, resynthesis": "Speech made from text, and speech made again from a recording's "
    "units. Errors in the second come from the units and the vocoder alone.",
    "right answers": "Those that hold the expected words. A dialogue set's answer must be matched "
    "whole, which suits only a closed set of answers.",
    "perplexity": "How many choices the model hesitates between at each step. Lower is better.",
    "cut short": "Replies that a length limit ended.",
    "[low, high]": "A 95% interval, from drawing the test items again at random.",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"


class SetFiles(NamedTuple):
    decoded: Path
    scored: Path
    recording: Callable[[str], np.ndarray | None]  # by a record's id


def render(
    report: Report, sets: dict[str, SetFiles], trainings: dict[str, Path], num_units: int
) -> str:
    method = re.sub("`(.*?)`", r"<code>\1</code>", escape(report.method()))
    cards = [
        f"<div><small>{escape(what)}</small><b>{escape(score)}</b><small>{escape(where)}</small></div>"
        for what, score, where in report.headlines()
    ]
    body = ["<h1>Results</h1>", f'<div class="cards">{"".join(cards)}</div>']
    body += [
        f"<p>{what} is not measured: {escape(why)}.</p>" for what, why in report.unmeasured.items()
    ]
    terms = "".join(f"<dt>{term}</dt><dd>{meaning}</dd>" for term, meaning in _TERMS.items())
    body += [f"<details><summary>What the terms mean</summary><dl>{terms}</dl></details>"]
    body += ["<h2>All scores</h2>", f"<p>{method}</p>"]
    for name in report.sets:
        titles, *rows = ([escape(cell) for cell in row] for row in report.table(name))
        body += [f"<h3>{escape(name)}</h3>", _table(titles, rows, "scores")]
    legend = '<b class="train">Training</b> and <b class="valid">validation</b>, on a log scale.'
    body += _section("Training", legend, _figures(_training_charts(trainings)))
    body += _section("Codebook use", "", _figures(_codebook_charts(sets, num_units)))
    comparer = report.comparer()
    examples = [
        _examples(f"{name}: {TITLES[measure]}", _records(files, measure), files, comparer)
        for name, files in sets.items()
        for measure in TITLES
        if measure in report.sets[name]
    ]
    body += _section("Examples", "The worst and the best of each measure.", "".join(examples))
    settings = escape(json.dumps(report.settings, indent=2, ensure_ascii=False))
    body.append("<h2>Settings</h2>")
    body.append(f"<details><summary>All of them</summary><pre>{settings}</pre></details>")
    style = Path(__file__).with_name("report.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Results</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<style>{style}</style>\n" + "\n".join(body) + "</html>\n"
    )


def _section(title: str, note: str, content: str) -> list[str]:
    return [f"<h2>{title}</h2>", f"<p>{note}</p>", content] if content else []


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    lines = ["".join(f"<th>{title}</th>" for title in titles)]
    lines += [
        "".join(
            f'<td data-title="{escape(title)}">{cell}</td>'
            for title, cell in zip(titles, row, strict=True)
        )
        for row in rows
    ]
    cells = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="wide"><table class="{kind}">{cells}</table></div>'


def _figures(charts: Iterable[tuple[str, str]]) -> str:
    figures = [
        f"<figure><figcaption>{escape(t)}</figcaption>{svg}</figure>" for t, svg in charts if svg
    ]
    return f'<div class="charts">{"".join(figures)}</div>' if figures else ""


def _records(files: SetFiles, measure: str) -> list[Record]:
    path = files.scored / f"{measure}.jsonl"
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def _training_charts(trainings: dict[str, Path]) -> Iterator[tuple[str, str]]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for name, folder in trainings.items():
        if not (folder / "tensorboard").is_dir():
            continue
        events = EventAccumulator(str(folder / "tensorboard")).Reload()
        losses: dict[str, dict[str, Curve]] = {}
        for tag in events.Tags()["scalars"]:
            part, loss = tag.split("/")
            if loss.startswith("loss") or loss == "cer":
                losses.setdefault(loss, {})[part] = [(e.step, e.value) for e in events.Scalars(tag)]
        # A model's whole loss, or else the parts of a GAN's that tell how good it is.
        for loss in ("loss", "cer") if "loss" in losses else ("loss_mel", "loss_duration"):
            title = f"{name}: {loss.removeprefix('loss_')}"
            yield title, curves(losses.get(loss, {}), "step", logarithmic=True)


def _codebook_charts(sets: dict[str, SetFiles], num_units: int) -> Iterator[tuple[str, str]]:
    for name, files in sets.items():
        counts = Counter(unit for record in _records(files, "codebook") for unit in record["units"])
        if counts:
            shares = [100 * count / counts.total() for _, count in counts.most_common()]
            curve = list(enumerate(shares + [0.0] * (num_units - len(shares)), 1))
            title = f"{name}: {len(counts)} of {num_units} units occur. Each one's share, in %"
            yield title, curves({"train": curve}, "units, from the commonest")


def _examples(title: str, records: list[Record], files: SetFiles, comparer: Comparer) -> str:
    def badness(record: Record) -> tuple[float, float]:
        parts = parts_of(record, comparer, ["cer"])
        errors, length = parts.get("cer", (0, 1))
        return 1 - parts.get("accuracy", (1, 1))[0], errors / max(1, length)

    def row(kind: str, record: Record) -> list[str]:
        spoken = soundfile.read(files.decoded / record["audio"])[0] if "audio" in record else None
        label = f"{kind}<br><small>{escape(record['id'])}</small>"
        return [label, _texts(record), _player(files.recording(record["id"])), _player(spoken)]

    ranked = sorted((record for record in records if "text" in record), key=badness, reverse=True)
    rows = [row("worst", record) for record in ranked[:EXAMPLES]]
    rows += [row("best", record) for record in ranked[EXAMPLES:][-EXAMPLES:]]
    table = _table(["", "text", "the recording", "the model's speech"], rows)
    return f"<details><summary>{escape(title)}</summary>{table}</details>" if rows else ""


def _texts(record: Record) -> str:
    """A record's texts as HTML, without those that would only repeat another."""
    skipped = {"reference"} if "question" in record else set()
    skipped |= {"text"} if "audio" in record and "question" not in record else set()
    skipped |= set() if "audio" in record else {"hypothesis"}
    lines = [
        f"<small>before: {role}</small> <bdi>{escape(text)}</bdi>"
        for turn in record.get("history", [])
        for role, text in zip(("asked", "answered"), turn, strict=True)
    ]
    for field, label in _FIELDS.items():
        if field in record and field not in skipped:
            value = " / ".join(record[field]) if field == "answers" else record[field] or ""
            lines.append(f"<small>{label}</small> <bdi>{escape(value)}</bdi>")
    return "<br>".join(lines)


def _player(samples: np.ndarray | None) -> str:
    if samples is None:
        return ""
    file, samples = io.BytesIO(), samples[: MAX_SECONDS * SAMPLE_RATE]
    soundfile.write(file, samples, SAMPLE_RATE, format="MP3")
    source = f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<audio controls preload="metadata" src="{source}"></audio>'
