"""Every result of a recipe, and what it is made from.

Nothing here imports torch or runs anything, so a rerun and `--dry_run` are quick.
"""

import argparse
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.fingerprint import (
    file_fingerprint,
    fingerprint,
    pretrained_fingerprint,
)
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.kaldi import audio_stamp
from espnet_speechgpt.corpus.tables import stream_table
from espnet_speechgpt.evaluation.settings import Counts, EvaluationSettings
from espnet_speechgpt.instruct.settings import InstructSettings
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.lm.tokenize import RowSettings
from espnet_speechgpt.prompt.template import TemplateText
from espnet_speechgpt.recipe.options import config
from espnet_speechgpt.settings import Settings
from espnet_speechgpt.training.options import HARMLESS
from espnet_speechgpt.units.codebook import Codebook, UnitSettings
from espnet_speechgpt.zoo.manifest import InferenceSettings

LM_STAGES = {"lm1": 9, "lm2": 10, "lm3": 11}


class TokenSettings(Settings):
    backbone: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    layers: PositiveInt | None = None  # keep only the first few
    prune_vocabulary: bool = False  # keep only the tokens of the training texts, and single bytes
    template: str = "paper"  # or `compact`, or a file
    seed: NonNegativeInt = 0
    lm1: RowSettings = RowSettings(length=2048)
    lm2: RowSettings = RowSettings()
    lm3: RowSettings = RowSettings()


class Plan:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.unit_settings = self._settings(UnitSettings, "units")
        self.instruct_settings = self._settings(InstructSettings, "instruct")
        self.token_settings = self._settings(TokenSettings, "tokens")
        self.inference_settings = self._settings(InferenceSettings, "inference")
        self.evaluation_settings = self._settings(EvaluationSettings, "evaluation")
        self.training_configs = {name: config(options, name) for name in ("vocoder", *LM_STAGES)}
        self.wordings = Wordings.load(self.instruct_settings.wordings)
        self.template = TemplateText.load(self.token_settings.template)
        self.train, self.valid = options.train_set, options.valid_set
        self.sets = list(dict.fromkeys([self.train, self.valid, *options.test_sets]))
        self.lm_stages = [n for n in LM_STAGES if n == "lm2" or getattr(options, f"{n}_config")]

    def _settings[T: Settings](self, kind: type[T], name: str) -> T:
        source = getattr(self.options, f"{name}_config") or f"--{name}_args"
        return kind.parse(config(self.options, name), source)

    def dialogues(self, split: str) -> Path | None:
        path = self.options.datadir / "dialogues" / f"{split}.jsonl"
        return path if path.exists() else None

    @cached_property
    def audio(self) -> dict[str, Artefact]:
        limits = [self.options.min_wav_duration, self.options.max_wav_duration]
        return {
            name: self._dump(
                "audio",
                name,
                2,
                tables=audio_stamp(self.options.datadir / name),
                # A test set is never filtered by length.
                seconds=limits if name in (self.train, self.valid) else None,
            )
            for name in self.sets
        }

    @cached_property
    def text(self) -> dict[str, Artefact]:
        return {
            name: self._dump(
                "text", name, 2, table=_table_hash(self.options.datadir / name / "text")
            )
            for name in self.sets
        }

    @cached_property
    def codebook(self) -> Artefact:
        settings = self.unit_settings.model_dump()
        settings["encoder"] = self._pretrained(self.unit_settings.encoder)
        return self._exp("codebook", 3, audio=self._heard(self.train), **settings)

    @cached_property
    def units(self) -> dict[str, Artefact]:
        shared = {"codebook": self._centroids, "precision": self.unit_settings.precision}
        return {
            name: self._dump("units", name, 4, audio=self._heard(name), **shared)
            for name in (self.train, self.valid)
        }

    @cached_property
    def vocoder(self) -> Artefact:
        return self._exp("vocoder", 5, units=self.units[self.train].key, **self._shaping("vocoder"))

    def instruct(self, stage: str, name: str) -> Artefact:
        """The conversations of one LM stage, from the training or the validation set."""
        made_from: dict[str, Any] = {"units": self.units[name].key}
        if stage != "lm1":
            settings = self.instruct_settings
            made_from |= settings.model_dump(exclude={"lm2", "lm3", "wordings"}) | {
                "mix": getattr(settings, stage).model_dump(exclude={"text_data"}),
                "text": self.text[name].key,
                "wordings": fingerprint([self.wordings.asr, self.wordings.tts]),
                "dialogues": _hash(self.dialogues("train" if name == self.train else "valid")),
                "text_data": self._text_data if stage == "lm2" else [],
            }
            if name != self.train:  # its dialogues also draw on the training recordings
                made_from["train"] = self.instruct(stage, self.train).key
        return self._dump("instruct", f"{stage}-{name}", 7, **made_from)

    @cached_property
    def backbone(self) -> Artefact:
        settings = self.token_settings
        texts = [
            self.text[self.train].key,
            _hash(self.dialogues("train")),
            self._text_data,
            fingerprint([self.wordings.asr, self.wordings.tts]),
        ]
        return self._exp(
            "backbone",
            8,
            backbone=self._pretrained(settings.backbone),
            layers=settings.layers,
            pruned_to=texts if settings.prune_vocabulary else None,
            template=fingerprint(self.template.model_dump()),
            codebook=self._centroids,
            seed=settings.seed,
        )

    def tokens(self, stage: str, name: str) -> Artefact:
        inputs = {"conversations": self.instruct(stage, name).key, "backbone": self.backbone.key}
        rows = getattr(self.token_settings, stage).model_dump()
        return self._dump("tokens", f"{stage}-{name}", 8, **inputs, **rows)

    def start_of(self, stage: str) -> Artefact:
        index = self.lm_stages.index(stage)
        return self.lm(self.lm_stages[index - 1]) if index else self.backbone

    def lm(self, stage: str) -> Artefact:
        inputs = {"start": self.start_of(stage).key, "tokens": self.tokens(stage, self.train).key}
        return self._exp(stage, LM_STAGES[stage], **inputs, **self._shaping(stage))

    @cached_property
    def pack(self) -> Artefact:
        parts = {"lm": self.lm(self.lm_stages[-1]).key, "vocoder": self.vocoder.key}
        return self._exp("pack", 12, **parts, **self.inference_settings.model_dump())

    def counts(self, name: str) -> Counts:
        return self.evaluation_settings.counts_by_set.get(name, self.evaluation_settings.counts)

    def decode(self, name: str) -> Artefact:
        return self._exp(
            f"decode-{name}",
            13,
            model=self.pack.key,
            audio=self._heard(name),
            text=self.text[name].key,
            dialogues=[_hash(self.dialogues(split)) for split in ("train", "valid", "test")],
            instructions=fingerprint([self.wordings.asr_held_out, self.wordings.tts_held_out]),
            counts=self.counts(name).model_dump(),
        )

    def score(self, name: str) -> Artefact:
        judge = self.evaluation_settings.judge
        settings = judge.model_dump() | {"model": self._pretrained(judge.model)}
        return self._exp(f"score-{name}", 14, decoded=self.decode(name).key, judge=settings)

    def _heard(self, name: str) -> str:
        """The samples' own hash, so that a corpus that only moved changes nothing after stage 2."""
        audio = self.audio[name]
        return FormattedSet(audio.path).fingerprint if audio.done else audio.key

    @cached_property
    def _centroids(self) -> str:
        """The codebook's own hash: k-means on another machine may find other centroids."""
        codebook = self.codebook
        return Codebook.read(codebook.path).fingerprint if codebook.done else codebook.key

    @cached_property
    def _text_data(self) -> list[str]:
        return list(map(file_fingerprint, self.instruct_settings.lm2.text_data))

    def _shaping(self, name: str) -> dict[str, Any]:
        # After running out of memory, a training goes on with a smaller micro-batch.
        left_out = HARMLESS | {"micro_batch_size"}
        return {
            "config": {k: v for k, v in self.training_configs[name].items() if k not in left_out}
        }

    def _pretrained(self, name: str) -> str:
        return pretrained_fingerprint(name, self.options.dumpdir / "hashes")

    def _dump(self, kind: str, name: str, stage: int, /, **made_from: Any) -> Artefact:
        return Artefact(self.options.dumpdir / kind, name, stage, made_from)

    def _exp(self, name: str, stage: int, /, **made_from: Any) -> Artefact:
        return Artefact(self.options.expdir, name, stage, made_from)


def _hash(path: Path | None) -> str | None:
    return file_fingerprint(path) if path else None


def _table_hash(path: Path) -> str | None:
    """The same for any order of lines and any line ending."""
    if not path.exists():
        return None
    return f"{sum(int(fingerprint(row), 16) for row in stream_table(path)):x}"
