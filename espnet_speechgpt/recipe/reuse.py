"""The parts that a recipe takes from finished models, to use as they are or to fine-tune."""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import folder_fingerprint
from espnet_speechgpt.recipe.lm_stages import CHAIN_OF_MODALITY, CROSS_MODAL, LM_STAGES
from espnet_speechgpt.tokenizer.codebook import check_same_codebook
from espnet_speechgpt.zoo.contents import CODEBOOK, LM, VOCODER, is_frozen
from espnet_speechgpt.zoo.fetching import locate
from espnet_speechgpt.zoo.folder import Parts
from espnet_speechgpt.zoo.vocoder_folder import VocoderFolder

_OPTIONS = {CODEBOOK: "units_from", VOCODER: "vocoder_from", LM: "lm_from"}


@dataclass(frozen=True)
class Given:
    """A part of a finished model, in place of a stage's `Result`."""

    path: Path
    hashes: Path
    done = True

    @cached_property
    def key(self) -> str:
        return folder_fingerprint(self.path, self.hashes)[:10]

    @property
    def model(self) -> Path:
        return self.path

    def require(self) -> Path:
        return self.path


class Reuse:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        named = {part: getattr(options, option) for part, option in _OPTIONS.items()}
        names = {*named.values(), options.download_model} - {""}
        models = {name: Parts(locate(name)) for name in sorted(names)}
        check_same_codebook({name: model.codebook.fingerprint for name, model in models.items()})
        downloaded = models.get(options.download_model)
        paths = {p: downloaded.path / p for p in _OPTIONS if downloaded and downloaded.has(p)}
        paths |= {part: models[name].require(part) for part, name in named.items() if name}
        if paths:  # the other parts know only the units that came with them
            paths.setdefault(CODEBOOK, next(iter(paths.values())).with_name(CODEBOOK))
        given = {part: Given(path, options.dumpdir / "hashes") for part, path in paths.items()}
        self.codebook, self.vocoder, self.lm = map(given.get, (CODEBOOK, VOCODER, LM))
        self.tunes_vocoder = "vocoder" in options.finetune
        self.first_lm_stage = next((s for s in LM_STAGES if s.name in options.finetune), None)
        if options.backbone and self.lm and not self.first_lm_stage:  # it needs new connections
            self.first_lm_stage = CROSS_MODAL
        self._check_tuning()
        # The model that is decoded as it came, if nothing is trained or put together.
        self.model = None
        if (
            downloaded
            and self.lm
            and self.vocoder
            and not (options.finetune or options.backbone)
            and not any(named.values())
        ):
            self.model = Given(downloaded.path, options.dumpdir / "hashes")
        else:
            self._refuse_moving_links(list(models))

    @property
    def trains_vocoder(self) -> bool:
        return not self.vocoder or self.tunes_vocoder

    @property
    def trains_lm(self) -> bool:
        return not self.lm or self.first_lm_stage is not None

    @property
    def trains_on_speech(self) -> bool:
        """Whether the LM's training needs audio, which LoRA on a frozen LLM doesn't."""
        only_lora = self.lm and is_frozen(self.lm.path) and self.first_lm_stage is CHAIN_OF_MODALITY
        return self.trains_lm and not only_lora

    def spares(self, part: str | None = None) -> str | None:
        """Why a stage that works on `part` has nothing to do, if so."""
        if self.model:
            return "--download_model is used as it is, without --finetune"
        if part == CODEBOOK and self.codebook:
            return f"the units are those of {self.codebook.path.parent}"
        if part == VOCODER and self.vocoder and not self.trains_vocoder:
            return f"the vocoder is that of {self.vocoder.path.parent}"
        if part == LM and self.lm and not self.trains_lm:
            return f"the LM is that of {self.lm.path.parent}"
        return None

    def _check_tuning(self) -> None:
        if self.first_lm_stage and not self.lm:
            raise ValueError(
                f"--finetune {self.first_lm_stage.name} needs --download_model or --lm_from"
            )
        if self.tunes_vocoder and not self.vocoder:
            raise ValueError("--finetune vocoder needs --download_model or --vocoder_from")
        if self.vocoder and self.tunes_vocoder:
            kind = VocoderFolder(self.vocoder.path).config.tts
            if kind == "parallel_wavegan":
                raise ValueError(
                    "this vocoder trains in ParallelWaveGAN: see speechgpt export-units"
                )

    def _refuse_moving_links(self, names: list[str]) -> None:
        """Refuse `exp/model` as a source: stage 12 would point it at this run's result."""
        expdir = self._options.expdir.resolve()
        for name in names:
            path = Path(name).expanduser().absolute()
            if path.is_symlink() and path.parent.resolve() == expdir / self._options.tag:
                raise ValueError(
                    f"{name} will point to this run's result: give {path.resolve()} in its place"
                )
