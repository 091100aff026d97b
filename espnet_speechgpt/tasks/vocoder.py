"""Training the unit vocoder."""

import argparse
from pathlib import Path
from typing import Any

import torch
from espnet2.gan_tts.espnet_model import ESPnetGANTTSModel
from espnet2.tasks.gan_tts import tts_choices

from espnet_speechgpt.artefacts.weights import load_weights
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.settings import construct
from espnet_speechgpt.tasks.registry import register
from espnet_speechgpt.tasks.step_task import StepTask
from espnet_speechgpt.training.datasets import Clips
from espnet_speechgpt.training.steps import VocoderTrainer
from espnet_speechgpt.units.codebook import check_same_codebook
from espnet_speechgpt.units.dump import UnitDump
from espnet_speechgpt.zoo.folder import GENERATOR

register()  # on import, as ESPnet's workers start afresh


class UnitVocoderTask(StepTask):
    trainer = VocoderTrainer
    num_optimizers = 2  # the generator's, then the discriminators'
    class_choices_list = (tts_choices,)
    path_options = ("train_audio", "train_units", "valid_audio", "valid_units")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("Unit vocoder")
        for part in ("train", "valid"):
            group.add_argument(f"--{part}_audio", help="a formatted set")
            group.add_argument(f"--{part}_units", help="its unit dump")
        tts_choices.add_arguments(group)
        adam = {"lr": 2e-4, "betas": [0.8, 0.99]}
        parser.set_defaults(optim_conf=adam, optim2="adamw", optim2_conf=dict(adam))
        parser.set_defaults(tts="unit_hifigan", batch_size=16, grad_clip=1000.0)

    @classmethod
    def describe_data(cls, args: argparse.Namespace) -> dict[str, Any]:
        dumps = {name: UnitDump(Path(name)) for name in (args.train_units, args.valid_units)}
        check_same_codebook({name: dump.codebook for name, dump in dumps.items()})
        audio, units = FormattedSet(Path(args.train_audio)), dumps[args.train_units]
        return {
            "data": audio.fingerprint,
            "codebook": units.codebook,
            "num_units": units.num_units,
            "voices": sorted(audio.speaker_seconds),
        }

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, train: bool) -> Clips:
        if train:
            return Clips(Path(args.train_audio), Path(args.train_units), args.voices)
        return Clips(Path(args.valid_audio), Path(args.valid_units), args.voices)

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> ESPnetGANTTSModel:
        sizes = {"idim": args.num_units, "spks": len(args.voices)}
        tts = construct(tts_choices.get_class(args.tts), args.tts_conf, "tts_conf", **sizes)
        return ESPnetGANTTSModel(*[None] * 6, tts=tts)  # no features, pitch or energy to extract

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> list[torch.optim.Optimizer]:
        return [
            cls.build_optimizer(args.optim, args.optim_conf, model.tts.generator),
            cls.build_optimizer(args.optim2, args.optim2_conf, model.tts.discriminator),
        ]

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        load_weights(model.tts.generator, output_dir / "model" / GENERATOR)
