"""A recipe's settings, read and checked, and what they mean for its stages."""

import argparse
from functools import cached_property

from espnet_speechgpt.corpus.entry import TRAIN
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.evaluation.settings import EvaluationSettings
from espnet_speechgpt.instruct.settings import InstructSettings
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import FILE as TEMPLATE
from espnet_speechgpt.prompt.template import TemplateText
from espnet_speechgpt.recipe.options import config
from espnet_speechgpt.recipe.reuse import Reuse
from espnet_speechgpt.recipe.settings import LanguageSettings, TokenSettings
from espnet_speechgpt.recipe.sources import Sources
from espnet_speechgpt.settings import Settings
from espnet_speechgpt.text2unit.settings import PairSettings
from espnet_speechgpt.training.defaults import lookup
from espnet_speechgpt.units.codebook import Codebook, UnitSettings
from espnet_speechgpt.zoo.card import CardSettings
from espnet_speechgpt.zoo.manifest import InferenceSettings, Manifest

LM_STAGES = {"lm1": 9, "lm2": 10, "lm3": 11}


class Configuration:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.reuse = options, Reuse(options)
        self.sources = Sources(options, self.reuse.trains_lm, self.reuse.trains_vocoder)
        self.language = self._language()
        self.unit_settings = self._settings(UnitSettings, "units")
        self.instruct_settings = self._settings(InstructSettings, "instruct")
        self.token_settings = self._settings(TokenSettings, "tokens")
        self.inference_settings = self._settings(InferenceSettings, "inference")
        self.evaluation_settings = self._settings(EvaluationSettings, "evaluation")
        self.benchmarks = self.evaluation_settings.benchmarks(options.test_sets)
        self.evaluated = [*options.test_sets, *self.benchmarks]
        self.card_settings = self._settings(CardSettings, "card")
        if self.reuse.codebook:
            size = {"num_units": Codebook.read(self.reuse.codebook.path).num_units}
            self.unit_settings = self.unit_settings.model_copy(update=size)
        self.training_configs = {
            name: config(options, name) for name in ("vocoder", "text2unit", *LM_STAGES)
        }
        self.pair_settings = PairSettings.parse(
            self.training_configs["text2unit"].pop("pairs", {}), "text2unit: pairs"
        )
        self.wordings = Wordings.load(self.language.wordings)
        if self.reuse.lm:  # it keeps the template and the reply format that it has learned
            self.template = TemplateText.load(self.reuse.lm.path / TEMPLATE)
            interleaved = any(form.next_clause for form in self.template.tasks.values())
            own = {"reply_format": "interleaved" if interleaved else "whole"}
            self.instruct_settings = self.instruct_settings.model_copy(update=own)
        else:
            template = TemplateText.load(self.token_settings.template)
            self.template = template.in_format(self.instruct_settings.interleaved)
            if self.language.system is not None:
                self.template = self.template.model_copy(update={"system": self.language.system})
        self.lm_stages = self._lm_stages()
        self._imply_stage_3_settings()
        self.has_text2unit = bool(options.text2unit_config and self.lm_stages)
        self.means = self._means_of_speaking() if self.lm_stages else "recordings"

    def _language(self) -> LanguageSettings:
        """A given LM knows its own code. The normaliser carries it to wherever text is read."""
        language, given = self._settings(LanguageSettings, "language"), self.reuse.lm
        code = language.code or (Manifest.read(given.path.parent).language if given else None)
        normalizer = language.normalizer.model_copy(update={"language": code})
        return language.model_copy(update={"code": code, "normalizer": normalizer})

    def _imply_stage_3_settings(self) -> None:
        """It keeps up stage 2's CTC side loss, and its LoRA finds the new rows trained."""
        lm3 = self.training_configs["lm3"]
        if isinstance(lora := lookup(lm3, "lm_conf", "lora"), dict):
            lora.setdefault("new_rows", False)
        weight = self.ctc_weight("lm2") if "lm2" in self.lm_stages else 0
        if weight and lookup(lm3, "model_conf", "ctc_weight") is None:
            lm3["model_conf"] = dict(lm3.get("model_conf") or {}, ctc_weight=weight)

    def ctc_weight(self, stage: str) -> float:
        return lookup(self.training_configs[stage], "model_conf", "ctc_weight") or 0

    @property
    def replays_unlabelled(self) -> bool:
        """Whether LM stages 2 and 3 have stage 1's speech, which the CTC side loss would undo."""
        if (passes := self.instruct_settings.lm2.unlabelled_passes) is not None:
            return passes > 0
        learned = "lm1" in self.lm_stages or bool(self.reuse.lm)
        return learned and any(map(self.ctc_weight, self.lm_stages))

    @property
    def speaks_inputs(self) -> bool:
        return any(Task.AUDIO_INSTRUCTION in self.spoken_tasks(stage) for stage in self.lm_stages)

    def _lm_stages(self) -> list[str]:
        if not self.reuse.trains_lm:
            return []
        named, first = ["lm2", *self.options.finetune], self.reuse.first_lm_stage or "lm1"
        stages = [n for n in LM_STAGES if n in named or getattr(self.options, f"{n}_config")]
        return stages[stages.index(first) :] if first in stages else stages

    def _settings[T: Settings](self, kind: type[T], name: str) -> T:
        source = getattr(self.options, f"{name}_config") or f"--{name}_args"
        return kind.parse(config(self.options, name), source)

    def _means_of_speaking(self) -> str:
        speaking = self.instruct_settings.speaking
        ready = {
            "tts": bool(speaking.piper_voices or speaking.commands),
            "text2unit": self.has_text2unit,
            "recordings": True,
        }
        means: str = speaking.means or next(name for name in ready if ready[name])
        if not ready[means]:
            lack = "piper_voices or commands" if means == "tts" else "--text2unit_config"
            raise ValueError(f"speaking.means is {means}, which needs {lack}")
        return means

    @cached_property
    def has_encoder(self) -> bool:
        """False if all the units come from files, and nothing says what made them."""
        sources, instruct = self.sources, self.instruct_settings
        files = [path for name in sources.encoded if (path := sources.units_file(name))]
        files += [path for stage in self.lm_stages for path in getattr(instruct, stage).speech_data]
        if self.lm_stages and not files and not sources.train:
            raise ValueError("there is nothing to train on: give --train_set, or speech_data")
        if self.unit_settings.centroids or self.reuse.codebook:
            return True
        if files and (self.means == "tts" or not all(map(sources.units_file, sources.encoded))):
            raise ValueError(
                f"{files[0]} holds units, which a new codebook wouldn't match: to use audio too, "
                "give --units_from, or the encoder, layer and `centroids` that made them"
            )
        return not files

    @property
    def has_vocoder(self) -> bool:
        return self.has_encoder and bool(self.sources.vocoder or self.reuse.vocoder)

    @property
    def trains_vocoder(self) -> bool:
        if self.reuse.tunes_vocoder and not self.sources.vocoder:
            raise ValueError("--finetune vocoder needs audio: give --vocoder_set")
        return self.has_encoder and bool(self.sources.vocoder)

    @cached_property
    def sets(self) -> list[str]:
        tests = self.options.test_sets if self.has_vocoder else []
        needing_audio = [
            *tests,
            *self.sources.vocoder,
            *(self.sources.valid if self.trains_vocoder else []),
        ]
        if name := next(filter(self.sources.units_file, needing_audio), None):
            raise ValueError(
                f"{self.sources.datadir / name} has no audio, which the vocoder and tests need"
            )
        if self.trains_vocoder and not self.sources.valid:
            raise ValueError("the vocoder needs a --valid_set")
        return list(dict.fromkeys([*self.sources.encoded, *tests]))

    def mix(self, stage: str, part: str) -> Mix:
        if part != TRAIN:
            return self.sources.valid
        return self.sources.lm1 if stage == "lm1" else self.sources.train

    def recorded_in(self, part: str) -> list[str]:
        """The sets whose recordings may speak the dialogues of this part."""
        return [*([] if part == TRAIN else self.sources.valid), *self.sources.train]

    def spoken_tasks(self, stage: str) -> list[Task]:
        """The formats that this LM stage takes from the spoken dialogue set.

        LM stage 2 takes its written dialogues from the set itself, with answers of any length.
        """
        mix = getattr(self.instruct_settings, stage)
        passes = {} if stage == "lm1" else mix.dialogue_passes.by_task()
        return [
            t for t, count in passes.items() if count and (stage, t) != ("lm2", Task.TEXT_TO_TEXT)
        ]
