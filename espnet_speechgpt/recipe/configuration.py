"""A recipe's settings, read and checked, and what they mean for its stages."""

import argparse
from functools import cached_property
from pathlib import Path
from typing import Any

from espnet_speechgpt.corpus.entry import TEST, TRAIN, VALID
from espnet_speechgpt.corpus.mixing import Mix
from espnet_speechgpt.evaluation.benchmarks import Item, packaged_questions, read_items
from espnet_speechgpt.evaluation.benchmarks import Kind as BenchmarkKind
from espnet_speechgpt.evaluation.settings import EvaluationSettings
from espnet_speechgpt.instruct.settings import DialogueMix, InstructSettings, StageMix
from espnet_speechgpt.instruct.wordings import Wordings
from espnet_speechgpt.model.frozen.settings import CONNECTIONS, INPUT, LORA, OUTPUT
from espnet_speechgpt.prompt.chat import SYSTEM
from espnet_speechgpt.prompt.conversation import Task
from espnet_speechgpt.prompt.template import FILE as TEMPLATE
from espnet_speechgpt.prompt.template import TemplateText
from espnet_speechgpt.recipe.lm_stages import CROSS_MODAL, LM_STAGES, LmStage
from espnet_speechgpt.recipe.options import TUNABLE, read_settings
from espnet_speechgpt.recipe.reuse import Reuse
from espnet_speechgpt.recipe.settings import LanguageSettings, TokenSettings, with_lm_stages
from espnet_speechgpt.recipe.sources import Sources
from espnet_speechgpt.settings import Settings
from espnet_speechgpt.text2unit.settings import PairSettings
from espnet_speechgpt.tokenizer.codebook import Codebook, UnitSettings
from espnet_speechgpt.training.defaults import Kind, lookup, resolved
from espnet_speechgpt.training.options import FITTING, HARMLESS, OPTIONAL
from espnet_speechgpt.zoo.card import CardSettings
from espnet_speechgpt.zoo.contents import is_frozen
from espnet_speechgpt.zoo.folder import LmConfig
from espnet_speechgpt.zoo.manifest import InferenceSettings, Manifest

PARTS = (TRAIN, VALID)
ASSISTANT = "assistant"  # the benchmark that a recipe gets by itself
# What the frozen way trains, and the name of each one's config.
FROZEN_PARTS = {OUTPUT: "text2unit", INPUT: "lm1", CONNECTIONS: "lm2", LORA: "lm3"}


class Configuration:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.reuse = options, Reuse(options)
        self.sources = Sources(options, self.reuse.trains_on_speech, self.reuse.trains_vocoder)
        self.home: Path = options.expdir / options.tag  # of the links to the model, and the report
        self.language = self._language()
        self.unit_settings = self._settings(UnitSettings, "units")
        self.instruct_settings = self._settings(with_lm_stages(InstructSettings, "mix"), "instruct")
        self.token_settings = self._settings(with_lm_stages(TokenSettings, "rows"), "tokens")
        if options.backbone:
            self.token_settings = self.token_settings.model_copy(
                update={"backbone": options.backbone}
            )
        self.inference_settings = self._settings(InferenceSettings, "inference")
        self.evaluation_settings = self._settings(EvaluationSettings, "evaluation")
        self.benchmarks = self.evaluation_settings.benchmarks(options.test_sets, options.datadir)
        self.card_settings = self._settings(CardSettings, "card")
        if self.reuse.codebook:
            given = Codebook.read(self.reuse.codebook.path)
            facts = {"num_units": given.num_units, "deduplicate": given.deduplicate}
            self.unit_settings = self.unit_settings.model_copy(update=facts)
        self.training_configs = {n: read_settings(options, n) for n in ("text2unit", *TUNABLE)}
        pairs = self.training_configs["text2unit"].pop("pairs", {})
        self.pair_settings = PairSettings.parse(pairs, "text2unit: pairs")
        self.wordings = Wordings.load(self.language.wordings, self.language.code)
        self.frozen = is_frozen(self.reuse.lm.path) if self.reuse.lm else self.token_settings.frozen
        self.new_backbone = bool(options.backbone) or not self.reuse.lm
        self.lm_stages: list[LmStage] = []  # the paper's
        self.frozen_parts: list[str] = []  # that this run trains
        (self._plan_frozen_way if self.frozen else self._plan_papers_way)()
        self.has_text2unit = bool(options.text2unit_config and self.lm_stages)
        self.means = self._means_of_speaking() if self.lm_stages else "recordings"
        self.benchmarks |= self._assistant_benchmark()
        self.evaluated = [*options.test_sets, *self.benchmarks]

    def _assistant_benchmark(self) -> dict[str, tuple[BenchmarkKind, Path]]:
        """Questions for a model that is trained here, if its config names none."""
        settings, dialogues = self.evaluation_settings, self.sources.dialogues(TEST)
        if self.reuse.model or settings.questions or not settings.assistant_count:
            return {}
        # Only a frozen LLM knows more than its dialogues taught, and may word an answer otherwise.
        path = packaged_questions(self.language.code) if self.frozen else None
        if not path and dialogues and dialogues.stat().st_size:
            path = dialogues
        return (
            {ASSISTANT: ("questions", path)}
            if path and ASSISTANT not in self.options.test_sets
            else {}
        )

    def items(self, benchmark: str) -> list[Item]:
        """A benchmark's items. A dry run has none of one that stage 1 is yet to write."""
        (kind, file), options = self.benchmarks[benchmark], self.options
        is_pending = options.dry_run and file.is_relative_to(options.datadir) and not file.exists()
        return [] if is_pending else read_items(kind, file)

    def item_limit(self, benchmark: str) -> int | None:
        """The most items of a benchmark that are used, if not all."""
        settings = self.evaluation_settings
        is_usual = benchmark == ASSISTANT and not settings.questions
        return settings.assistant_count if is_usual else settings.benchmark_count

    def _plan_frozen_way(self) -> None:
        parts, first = list(FROZEN_PARTS), self.reuse.first_lm_stage
        if self.reuse.lm:
            names = list(FROZEN_PARTS.values())
            parts = parts[names.index(first.name) :] if first else []
        asked_for_lora = self.options.lm3_config or "lm3" in self.options.finetune
        self.frozen_parts = [part for part in parts if part != LORA or asked_for_lora]
        for part, name in FROZEN_PARTS.items():
            self.training_configs[name]["part"] = part
        usual = LmConfig.read(self.reuse.lm.path).system if self.reuse.lm else SYSTEM
        self.system = usual if self.language.system is None else self.language.system
        self.training_configs["lm3"]["system"] = self.system

    def _plan_papers_way(self) -> None:
        if self.reuse.lm and self.options.backbone:
            raise ValueError("--backbone can't replace an LM that was trained in the paper's way")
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
        self._imply_lm_settings()

    def _language(self) -> LanguageSettings:
        """The language settings, with a given LM's code by default, also in the normaliser."""
        language, given = self._settings(LanguageSettings, "language"), self.reuse.lm
        code = language.code or (Manifest.read(given.path.parent).language if given else None)
        normalizer = language.normalizer.model_copy(update={"language": code})
        return language.model_copy(update={"code": code, "normalizer": normalizer})

    def _imply_lm_settings(self) -> None:
        weight = 0.0
        for stage in self.lm_stages:
            own = self.training_configs[stage.name]
            if isinstance(lora := lookup(own, "lm_conf", "lora"), dict):
                lora.setdefault("new_rows", stage.trains_new_rows)
            if stage.keeps_ctc and weight and lookup(own, "model_conf", "ctc_weight") is None:
                own["model_conf"] = dict(own.get("model_conf") or {}, ctc_weight=weight)
            weight = self.ctc_weight(stage)

    def ctc_weight(self, stage: LmStage) -> float:
        return lookup(self.training_configs[stage.name], "model_conf", "ctc_weight") or 0

    def mix_of[M: StageMix](self, stage: LmStage[M]) -> M:
        return getattr(self.instruct_settings, stage.name)

    @property
    def trainings(self) -> dict[str, Kind]:
        """The kind of each training that has a config in this run."""
        kinds: dict[str, Kind] = {"vocoder": "vocoder"}
        kinds |= {"text2unit": "text2unit"} if self.has_text2unit else {}
        kinds |= {stage.name: "lm" for stage in self.lm_stages}
        return kinds | {FROZEN_PARTS[part]: "frozen" for part in self.frozen_parts}

    def shaping(self, kind: Kind, name: str) -> dict[str, Any]:
        """The settings of a training that have a say in its weights, with every default."""
        settings = resolved(kind, self.training_configs[name])
        free = HARMLESS | FITTING | {name for name in OPTIONAL if settings[name] is None}
        if settings["best_by"] or settings["patience"]:  # then the validations choose the result
            free -= {"valid_interval", "max_valid_size"}
        return {key: value for key, value in settings.items() if key not in free}

    @property
    def speaks_inputs(self) -> bool:
        return any(Task.AUDIO_INSTRUCTION in self.spoken_tasks(stage) for stage in self.lm_stages)

    def _lm_stages(self) -> list[LmStage]:
        first, tuned = self.reuse.first_lm_stage, self.options.finetune
        stages = LM_STAGES[LM_STAGES.index(first) if first else 0 :] if self.reuse.trains_lm else []
        named = [s.name for s in stages if getattr(self.options, f"{s.name}_config")] + tuned
        return [stage for stage in stages if stage.name in named or not stage.optional]

    def _settings[T: Settings](self, kind: type[T], name: str) -> T:
        source = getattr(self.options, f"{name}_config") or f"--{name}_args"
        return kind.parse(read_settings(self.options, name), source)

    def _means_of_speaking(self) -> str:
        speaking = self.instruct_settings.speaking
        has_voices = speaking.piper_voices or speaking.commands
        if speaking.means == "tts" and not has_voices:
            raise ValueError("speaking.means is tts, which needs piper_voices or commands")
        if speaking.means == "text2unit" and not self.has_text2unit:
            raise ValueError("speaking.means is text2unit, which needs --text2unit_config")
        usual = "tts" if has_voices else "text2unit" if self.has_text2unit else "recordings"
        return speaking.means or usual

    @cached_property
    def has_encoder(self) -> bool:
        """Whether audio can be tokenised: not if all units come from files of unknown origin."""
        sources = self.sources
        files = [path for name in sources.encoded if (path := sources.units_file(name))]
        files += [path for stage in self.lm_stages for path in self.mix_of(stage).speech_data]
        if self.reuse.trains_on_speech and not files and not sources.train:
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
    def lacks_vocoder(self) -> str | None:
        """Why the recipe can have none, if so."""
        has_one = self.has_encoder and (self.sources.vocoder or self.reuse.vocoder)
        return None if has_one else "it needs audio, and the units came from files"

    @property
    def trains_vocoder(self) -> bool:
        if self.reuse.tunes_vocoder and not self.sources.vocoder:
            raise ValueError("--finetune vocoder needs audio: give --vocoder_set")
        return self.has_encoder and bool(self.sources.vocoder)

    @cached_property
    def sets(self) -> list[str]:
        tests = [] if self.lacks_vocoder else self.options.test_sets
        valid = self.sources.valid if self.trains_vocoder else {}
        if name := next(
            filter(self.sources.units_file, [*tests, *self.sources.vocoder, *valid]), None
        ):
            raise ValueError(
                f"{self.sources.datadir / name} has no audio, which the vocoder and tests need"
            )
        if self.trains_vocoder and not self.sources.valid:
            raise ValueError("the vocoder needs a --valid_set")
        return list(dict.fromkeys([*self.sources.encoded, *tests]))

    def sets_of(self, stage: LmStage, part: str) -> Mix:
        if part != TRAIN:
            return self.sources.valid
        return self.sources.lm1 if stage.unlabelled else self.sources.train

    def dialogue_passes(self, stage: LmStage) -> dict[Task, float]:
        mix = self.mix_of(stage)
        return mix.dialogue_passes.by_task() if isinstance(mix, DialogueMix) else {}

    def spoken_tasks(self, stage: LmStage) -> list[Task]:
        """The formats that this LM stage takes from the spoken dialogue set.

        LM stage 2 takes its written dialogues from the set itself, with answers of any length.
        """
        passes, written = self.dialogue_passes(stage).items(), (CROSS_MODAL, Task.TEXT_TO_TEXT)
        return [task for task, count in passes if count and (stage, task) != written]
