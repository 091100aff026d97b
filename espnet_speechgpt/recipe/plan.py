"""Every result of a recipe, and what it is made from.

Nothing here imports torch or runs anything, so a rerun and `--dry_run` are quick.
"""

import argparse
from functools import cached_property
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.artefact import Artefact
from espnet_speechgpt.artefacts.fingerprint import file_stamp, fingerprint, pretrained_fingerprint
from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.evaluation.benchmarks import read_items
from espnet_speechgpt.evaluation.settings import Counts
from espnet_speechgpt.recipe.configuration import LM_STAGES, Configuration
from espnet_speechgpt.recipe.reuse import Given
from espnet_speechgpt.settings import override
from espnet_speechgpt.training.defaults import Kind, resolved
from espnet_speechgpt.training.options import FITTING, HARMLESS
from espnet_speechgpt.units.codebook import CENTROIDS, Codebook
from espnet_speechgpt.units.dump import UnitDump
from espnet_speechgpt.zoo.manifest import FILE as MANIFEST

PARTS = (TRAIN, VALID)
# Raise a kind's version with any change to the code that gives it other bytes from the same inputs.
# What is made from it is then made again too.
VERSIONS = {"audio": 2, "text": 1, "codebook": 1, "units": 1, "vocoder": 2, "pairs": 2}
VERSIONS |= {"text2unit": 2, "spoken": 2, "instruct": 2, "backbone": 2, "tokens": 2, "lm": 2}
VERSIONS |= {"pack": 2, "decode": 2, "score": 2}


def model_in(result: Artefact | Given) -> Path:
    """A stage keeps its model in `model/`, beside its logs."""
    return result.path if isinstance(result, Given) else result.require() / "model"


class Plan(Configuration):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self._normalizer = self.language.normalizer.model_dump()
        self._wordings = fingerprint([self.wordings.asr, self.wordings.tts])

    @cached_property
    def audio(self) -> dict[str, Artefact]:
        limits = [self.options.min_wav_duration, self.options.max_wav_duration]
        return {
            name: self._dump(
                "audio",
                name,
                2,
                tables=self.sources.audio_stamp(name),
                # A test set is never filtered by length.
                seconds=limits if name in self.sources.encoded else None,
            )
            for name in self.sets
            if not self.sources.units_file(name)
        }

    @cached_property
    def text(self) -> dict[str, Artefact]:
        return {
            name: self._dump("text", name, 2, table=self.sources.table_hash(name, "text"))
            for name in self.sets
        }

    @cached_property
    def codebook(self) -> Artefact | Given:
        units = self.unit_settings
        if self.reuse.codebook:
            return self.reuse.codebook
        if not self.has_encoder:
            return self._exp("codebook", 3, num_units=units.num_units, layer=units.layer)
        settings = units.model_dump() | {
            "encoder": self._pretrained(units.encoder),
            "centroids": self.sources.hash(units.centroids),
        }
        mix = {} if units.centroids else self.sources.train
        audio = [(self._heard(name), weight) for name, weight in mix.items()]
        return self._exp("codebook", 3, audio=audio, **settings)

    def centroids_file(self) -> Path | None:
        """Units that came from files may have none."""
        return self.codebook.require() / CENTROIDS if self.has_encoder else None

    @cached_property
    def units(self) -> dict[str, Artefact]:
        def source(name: str) -> dict[str, Any]:
            if name in self.audio:
                return {"audio": self._heard(name), "precision": self.unit_settings.precision}
            return {"given": self.sources.units_stamp(name)}

        return {
            name: self._dump("units", name, 4, codebook=self._centroids, **source(name))
            for name in self.sources.encoded
        }

    def varied_units(self, name: str) -> list[Artefact]:
        """Those of a training set's changed copies. A set that came as units has none."""
        copies = self.instruct_settings.varied_copies
        if name not in self.audio or name not in self.sources.train:
            return []
        return [
            self._dump("units", f"varied-{name}", 4, **self.units[name].made_from, copy=copy)
            for copy in range(1, copies + 1)
        ]

    @cached_property
    def vocoder(self) -> Artefact:
        units, start = self._speech(self.sources.vocoder), self.reuse.vocoder
        tuned = {"start": start.key} if start else {}
        return self._exp("vocoder", 5, units=units, **tuned, **self._shaping("vocoder"))

    def text2unit_pairs(self, with_valid: bool = True) -> Artefact:
        return self._dump(
            "pairs",
            "pairs",
            6,
            train=self._pairs(self.sources.text2unit),
            valid=self._pairs(self.sources.valid) if with_valid else None,
            normalizer=self._normalizer,
            **self.pair_settings.model_dump(),
        )

    @cached_property
    def text2unit(self) -> Artefact:
        pairs = self.text2unit_pairs(with_valid=False).key
        return self._exp("text2unit", 6, pairs=pairs, **self._shaping("text2unit"))

    def spoken(self, part: str) -> Artefact | None:
        """The dialogue set with its speech, if any LM stage needs it."""
        dialogues, speaking = self.sources.dialogues(part), self.instruct_settings.speaking
        if not dialogues or not any(map(self.spoken_tasks, self.lm_stages)):
            return None
        made_from: dict[str, Any] = {"means": self.means, "word_limit": speaking.word_limit}
        made_from |= {"reply_format": self.instruct_settings.reply_format}
        made_from |= {"inputs": self.speaks_inputs}
        if self.means == "text2unit":
            made_from |= {"generator": self.text2unit.key, "beam": speaking.beam}
        elif self.means == "tts":
            made_from |= speaking.model_dump(include={"piper_voices", "commands"})
            made_from |= {"codebook": self._centroids, "precision": self.unit_settings.precision}
        else:
            made_from |= {
                "pairs": self._pairs(dict.fromkeys(self.recorded_in(part), 1)),
                "answer_takes": speaking.answer_takes,
                "reply_speakers": self.instruct_settings.reply_speakers,
                "normalizer": self._normalizer,
            }
        return self._dump("spoken", part, 7, dialogues=self.sources.hash(dialogues), **made_from)

    def instruct(self, stage: str, part: str) -> Artefact:
        """The conversations of one LM stage, for training or validation."""
        settings, mix = self.instruct_settings, self.mix(stage, part)
        made_from: dict[str, Any] = {
            "speech_data": self._files(stage, "speech_data"),
            "num_units": self.unit_settings.num_units,
            "seed": settings.seed,
        }
        if stage == "lm1":
            made_from["units"] = self._speech(mix)
        else:
            spoken = self.spoken(part) if self.spoken_tasks(stage) else None
            made_from |= settings.model_dump(exclude={*LM_STAGES, "speaking", "skip_bad_records"})
            made_from |= {
                "mix": getattr(settings, stage).model_dump(exclude={"text_data", "speech_data"}),
                "pairs": self._pairs(mix),
                "wordings": self._wordings,
                "normalizer": self._normalizer,
                "dialogues": self.sources.hash(self.sources.dialogues(part)),
                "spoken": spoken and spoken.key,
                "text_data": self._files("lm2", "text_data") if stage == "lm2" else None,
                "replayed": self._files("lm2", "speech_data"),
            }
            if self.replays_unlabelled:
                speech, files = (
                    self._speech(self.mix("lm1", part)),
                    self._files("lm1", "speech_data"),
                )
                made_from["unlabelled"] = [speech, files, settings.lm2.unlabelled_passes]
        return self._dump("instruct", f"{stage}-{part}", 7, **made_from)

    @cached_property
    def backbone(self) -> Artefact | Given:
        if self.reuse.lm:
            return self.reuse.lm
        settings = self.token_settings
        texts = [
            [self.text[name].key for name in self.sources.train],
            self.sources.hash(self.sources.dialogues(TRAIN)),
            self._files("lm2", "text_data"),
            [self._files(stage, "speech_data") for stage in ("lm2", "lm3")],
            self._wordings,
            self._normalizer,
            self.speaks_inputs,
        ]
        return self._exp(
            "backbone",
            8,
            backbone=self._pretrained(settings.backbone),
            layers=settings.layers,
            new_feed_forward=settings.new_feed_forward,
            unit_embeddings=settings.unit_embeddings,
            pruned_to=texts if settings.prune_vocabulary else None,
            template=fingerprint(self.template.model_dump()),
            codebook=self._centroids,
            seed=settings.seed,
        )

    def tokens(self, stage: str, part: str) -> Artefact:
        inputs = {"conversations": self.instruct(stage, part).key, "backbone": self.backbone.key}
        rows = getattr(self.token_settings, stage).model_dump() | {"seed": self.token_settings.seed}
        return self._dump("tokens", f"{stage}-{part}", 8, **inputs, **rows)

    def start_of(self, stage: str) -> Artefact | Given:
        index = self.lm_stages.index(stage)
        return self.lm(self.lm_stages[index - 1]) if index else self.backbone

    def lm(self, stage: str) -> Artefact:
        inputs = {"start": self.start_of(stage).key, "tokens": self.tokens(stage, TRAIN).key}
        return self._exp(stage, LM_STAGES[stage], **inputs, **self._shaping("lm", stage))

    @cached_property
    def last_lm(self) -> Artefact | Given:
        return self.lm(self.lm_stages[-1]) if self.lm_stages else self.backbone

    @cached_property
    def last_vocoder(self) -> Artefact | Given:
        return self.vocoder if self.trains_vocoder or not self.reuse.vocoder else self.reuse.vocoder

    @cached_property
    def pack(self) -> Artefact:
        parts = {"lm": self.last_lm.key, "vocoder": self.last_vocoder.key}
        settings = self.inference_settings.model_dump() | {"language": self.language.code}
        # The model has defaults of its own, for whatever isn't set.
        settings["set"] = self.inference_settings.model_dump(exclude_unset=True)
        settings["reply_speakers"] = self.instruct_settings.reply_speakers
        if self.reuse.lm:
            settings["manifest"] = self.sources.hash(self.reuse.lm.path.with_name(MANIFEST))
        return self._exp("pack", 12, **parts, **settings)

    @property
    def model(self) -> Artefact | Given:
        """The one that is decoded and uploaded."""
        return self.reuse.model or self.pack

    @cached_property
    def decoding_defaults(self) -> dict[str, Any]:
        """A model that isn't packed again keeps its own, but for `--inference_args`."""
        return override({}, self.options.inference_args) if self.reuse.model else {}

    def counts(self, name: str) -> Counts:
        return self.evaluation_settings.counts_by_set.get(name, self.evaluation_settings.counts)

    def decode(self, name: str) -> Artefact:
        made_from = self._benchmark(name) if name in self.benchmarks else self._test_set(name)
        return self._exp(
            f"decode-{name}",
            13,
            model=self.model.key,
            defaults=self.decoding_defaults,
            seed=self.evaluation_settings.seed,
            precision=self.evaluation_settings.precision,
            **made_from,
        )

    def _test_set(self, name: str) -> dict[str, Any]:
        beam = self.instruct_settings.speaking.beam
        return {
            "text2unit": [self.text2unit.key, beam] if self.has_text2unit else None,
            "audio": self._heard(name),
            "text": self.text[name].key,
            "dialogues": [self.sources.hash(self.sources.dialogues(p)) for p in (*PARTS, TEST)],
            "instructions": fingerprint([self.wordings.asr_held_out, self.wordings.tts_held_out]),
            "counts": self.counts(name).model_dump(),
        }

    def _benchmark(self, name: str) -> dict[str, Any]:
        kind, file = self.benchmarks[name]
        recordings = (path for item in read_items(kind, file) for path in item.recordings.values())
        return {
            kind: self.sources.hash(file),
            "recordings": fingerprint(list(map(file_stamp, recordings))),
            "count": self.evaluation_settings.benchmark_count,
        }

    def score(self, name: str) -> Artefact:
        judge = self.evaluation_settings.judge
        return self._exp(
            f"score-{name}",
            14,
            decoded=self.decode(name).key,
            judge=judge.model_dump() | {"model": self._pretrained(judge.model)},
            **self.language.model_dump(include={"code", "metrics", "normalizer"}),
        )

    def _heard(self, name: str) -> str:
        """The samples' own hash, so that a corpus that only moved changes nothing after stage 2."""
        audio = self.audio[name]
        return FormattedSet(audio.path).fingerprint if audio.done else audio.key

    def _speech(self, mix: Mix) -> list[tuple[str, float]]:
        def identify(name: str) -> str:
            units = self.units[name]
            if name in self.audio or not units.done:
                return units.key
            return UnitDump(units.path).source + self._centroids  # as for audio that moved

        return [(identify(name), weight) for name, weight in mix.items()]

    def _pairs(self, mix: Mix) -> list[object]:
        return [self._speech(mix), [self.text[name].key for name in mix]]

    @cached_property
    def _centroids(self) -> str:
        """The codebook's own hash: k-means on another machine may find other centroids."""
        codebook = self.codebook
        return Codebook.read(codebook.path).fingerprint if codebook.done else codebook.key

    def _files(self, stage: str, setting: str) -> list[str | None]:
        paths = getattr(getattr(self.instruct_settings, stage), setting)
        return list(map(self.sources.hash, paths))

    def _shaping(self, kind: Kind, name: str = "") -> dict[str, Any]:
        config = resolved(kind, self.training_configs[name or kind])
        return {"config": {k: v for k, v in config.items() if k not in HARMLESS | FITTING}}

    def _pretrained(self, name: str) -> str:
        return pretrained_fingerprint(name, self.options.dumpdir / "hashes")

    def _dump(self, kind: str, name: str, stage: int, /, **made_from: Any) -> Artefact:
        folder = self.options.dumpdir / ("text2unit" if kind == "pairs" else kind)
        return Artefact(folder, name, stage, made_from, VERSIONS[kind])

    def _exp(self, name: str, stage: int, /, **made_from: Any) -> Artefact:
        kind = "lm" if name in LM_STAGES else name.partition("-")[0]
        return Artefact(self.options.expdir, name, stage, made_from, VERSIONS[kind])
