"""`RESULTS.md` and `results.json`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Self

from espnet_speechgpt.artefacts.atomic import write_text
from espnet_speechgpt.artefacts.versioned import read_versioned, write_versioned
from espnet_speechgpt.corpus.normalizer import Normalizer
from espnet_speechgpt.evaluation.comparing import Comparer
from espnet_speechgpt.evaluation.metrics import CONFIDENCE, RESAMPLES
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.settings import parse_as
from espnet_speechgpt.zoo.manifest import Manifest

FORMAT_VERSION = 1
SCORES = "scores.json"
TITLES = {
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
    "unit_perplexity": "the units, to the LM",
    "codebook": "the units, by their frequency alone",
    "answer_typed": "typed, and answered in text",
    "answer_typed_before": "the same, before LoRA",
    "answer_own_speech": "spoken by the model's own TTS, as nobody recorded them; answered in text",
    "answer_in_text": "answered in text",
    "answer_in_speech": "answered in speech, as the judge hears it; errors are against its text",
    "pairs_by_total": "the right one of a pair is likelier",
    "pairs_by_mean": "the right one of a pair is likelier for each unit",
    "text_before": "the text, before the LM stages",
    "text_after": "the text, to this model",
}
COLUMNS = {
    "utterances": "utterances",
    "wer": "WER %",
    "cer": "CER %",
    "accuracy": "right answers %",
    "perplexity": "perplexity",
    "cut_short": "cut short",
}
# The main abilities: the scores and the measures that may stand for each, the preferred first.
_HEADLINES = {
    "Listening": ("wer cer", "transcribe"),
    "Speaking": ("wer cer", "synthesize answer_in_speech chat"),
    "Answering speech": ("accuracy", "answer_in_text chat_in_text chat answer_own_speech"),
    "Answering text": ("accuracy", "answer_typed"),
}
_NO_QUESTIONS = "give `questions` in the evaluation config, or data/dialogues/test.jsonl"
_LACKING = {
    "Listening": (Task.ASR, "it needs --test_sets, and a count of `transcribe` above 0"),
    "Speaking": (Task.TTS, "it needs --test_sets, and a count of `synthesize` above 0"),
    "Answering speech": (Task.SPEECH_TO_TEXT, _NO_QUESTIONS),
    "Answering text": (Task.TEXT_TO_TEXT, _NO_QUESTIONS),
}


@dataclass(frozen=True)
class Report:
    model: str
    judge: str
    settings: dict[str, Any]  # that shaped the scores
    sets: dict[str, dict[str, dict[str, Any]]]  # by set, then by measure
    unmeasured: dict[str, str] = field(default_factory=dict)  # abilities, with the reason

    @classmethod
    def read(
        cls, model: str, judge: str, settings: dict[str, Any], folders: dict[str, Path]
    ) -> Self:
        """Gather the scores from each set's score folder."""
        sets = {name: json.loads((folder / SCORES).read_text()) for name, folder in folders.items()}
        bootstrap = {"resamples": RESAMPLES, "confidence": CONFIDENCE}
        return cls(model, judge, settings | {"bootstrap": bootstrap}, sets)

    @classmethod
    def load(cls, expdir: Path) -> Self:
        path = expdir / "results.json"
        return parse_as(cls, read_versioned(path, FORMAT_VERSION), path)

    def headlines(self) -> Iterator[tuple[str, str, str]]:
        """For each ability: (what is scored, the score, its set and its measure)."""
        for label, (score, measures) in _HEADLINES.items():
            for measure, (name, scores) in product(measures.split(), self.sets.items()):
                keys = (
                    key for key in score.split() if scores.get(measure, {}).get(key) is not None
                )
                if key := next(keys, None):
                    where = f"{name}: {TITLES[measure]}"
                    yield f"{label}, {COLUMNS[key]}", _cell(scores[measure], key), where
                    break

    def write(self, expdir: Path) -> None:
        write_versioned(expdir / "results.json", FORMAT_VERSION, vars(self))
        write_text(expdir / "RESULTS.md", self.markdown())

    def comparer(self) -> Comparer:
        return Comparer(Normalizer(**self.settings["normalizer"]))

    def method(self) -> str:
        normalizer = "Whisper's English" if self.comparer().is_whispers else "the general"
        shown = ("temperature", "top_k", "top_p", "seed", "beam", "ctc_weight")
        sampling = ", ".join(f"{name} {self.settings['sampling'][name]}" for name in shown)
        return (
            f"Decoded with `{self.model}`, at precision {self.settings['precision']}, {sampling}. "
            f"`{self.judge}` judged the speech, and texts went through {normalizer} normaliser. "
            f"In brackets are {CONFIDENCE:.0%} intervals, from {RESAMPLES} resamples of the "
            "utterances."
        )

    def table(self, name: str) -> list[list[str]]:
        """The titles, then a row for each measure. A column that no measure has is left out."""
        measures = {m: self.sets[name][m] for m in TITLES if m in self.sets[name]}
        columns = [key for key in COLUMNS if any(key in scores for scores in measures.values())]
        rows = [[TITLES[m], *(_cell(s, key) for key in columns)] for m, s in measures.items()]
        return [["measure", *(COLUMNS[key] for key in columns)], *rows]

    def markdown(self) -> str:
        lines = ["# Results", "", *(f"- {what}: {score}" for what, score, _ in self.headlines())]
        lines += [f"- {what} is not measured: {why}" for what, why in self.unmeasured.items()]
        lines += ["", self.method()]
        for name in self.sets:
            lines += ["", f"## {name}", "", *as_markdown(self.table(name))]
        return "\n".join(lines) + "\n"


def unmeasured(sets: dict[str, dict], manifest: Manifest, can_judge: bool) -> dict[str, str]:
    """Each main ability that has no score, with the reason."""
    scores = [(measure, each) for measures in sets.values() for measure, each in measures.items()]
    reasons = {}
    for label, (keys, measures) in _HEADLINES.items():
        if any(m in measures.split() and each.keys() & keys.split() for m, each in scores):
            continue
        task, advice = _LACKING[label]
        if task not in manifest.tasks:
            advice = "the model was not trained for it"
        elif task == Task.TTS and not can_judge:
            advice = "Whisper doesn't know the language, so listen to the examples in report.html"
        reasons[label] = advice
    return reasons


def as_markdown(table: Sequence[Sequence[str]]) -> list[str]:
    titles, *rows = table
    return [_line(titles), "|---|" + "--:|" * (len(titles) - 1), *map(_line, rows)]


def _cell(scores: dict[str, Any], key: str) -> str:
    if not isinstance(value := scores.get(key), float):
        return "" if value is None else str(value)
    interval = scores.get("intervals", {}).get(key)
    return f"{value:.1f}" + (" [{:.1f}, {:.1f}]".format(*interval) if interval else "")


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
