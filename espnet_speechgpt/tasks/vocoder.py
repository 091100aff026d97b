"""Training the unit vocoder."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from espnet2.gan_tts.espnet_model import ESPnetGANTTSModel
from espnet2.tasks.gan_tts import tts_choices
from safetensors.torch import save_file

from espnet_speechgpt.artefacts.atomic import atomic_folder
from espnet_speechgpt.artefacts.weights import load_weights, read_weights
from espnet_speechgpt.corpus.formatted import FormattedSet
from espnet_speechgpt.settings import construct
from espnet_speechgpt.tasks.step_task import StepTask
from espnet_speechgpt.tokenizer.centroids import as_embeddings
from espnet_speechgpt.tokenizer.codebook import HOP_LENGTH, check_same_codebook, hop_length
from espnet_speechgpt.tokenizer.dump import UnitDump
from espnet_speechgpt.training.batches import Batch
from espnet_speechgpt.training.datasets import Clips, ClipSet
from espnet_speechgpt.training.options import StepOptions, VocoderOptions
from espnet_speechgpt.training.parallel import unwrapped
from espnet_speechgpt.training.ranks import Ranks
from espnet_speechgpt.training.step import Loss
from espnet_speechgpt.training.trainer import StepTrainer
from espnet_speechgpt.vocoder.generator import UnitGenerator
from espnet_speechgpt.zoo.classes import register
from espnet_speechgpt.zoo.vocoder_folder import GENERATOR, VocoderFolder

HEARD_FRAMES = 500

register()  # on import, as ESPnet's workers start afresh


class VocoderTrainer(StepTrainer):
    options_class = VocoderOptions

    @classmethod
    def losses(cls, model: Any, batch: Batch, step: int, options: VocoderOptions) -> Iterator[Loss]:
        tts = unwrapped(model).tts
        tts.adversarial = step > options.mel_only_steps
        for generator_turn in (True, False) if tts.adversarial else (True,):
            # The generator's loss passes through the discriminators, but must not train them.
            tts.discriminator.requires_grad_(not generator_turn)
            result = model(forward_generator=generator_turn, **batch)
            yield result["loss"], result["stats"]
        tts.discriminator.requires_grad_(True)

    @classmethod
    def weight(cls, batch: Batch) -> int:
        return len(batch["text"])

    @classmethod
    @torch.no_grad()
    def audio(cls, model: Any, batch: Batch) -> dict[str, torch.Tensor]:
        """Each clip's resynthesis, with its own durations."""
        generator, clips = getattr(model.tts, "generator", None), {}
        if isinstance(generator, UnitGenerator):  # a class of the user's may be called otherwise
            device, rows = (
                generator.units.weight.device,
                (batch[n] for n in ("text", "durations", "sids")),
            )
            for number, (units, durations, voice) in enumerate(zip(*rows, strict=True), 1):
                frames = units.repeat_interleave(durations)[None, :HEARD_FRAMES].to(device)
                clips[f"resynthesis_{number}"] = generator(frames, voice[None].to(device))[0].cpu()
        return clips

    @classmethod
    def export(cls, model: Any, options: StepOptions, ranks: Ranks) -> None:
        if ranks.is_first:
            with atomic_folder(options.output_dir / "model") as folder:
                weights = model.tts.generator.state_dict().items()
                save_file({name: each.cpu() for name, each in weights}, folder / GENERATOR)


class UnitVocoderTask(StepTask):
    kind, trainer = "vocoder", VocoderTrainer
    num_optimizers = 2  # the generator's, then the discriminators'
    class_choices_list = (tts_choices,)
    path_options = ("train_audio", "train_units", "valid_audio", "valid_units")
    optional_paths = ("start_from", "centroids")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("Unit vocoder")
        group.add_argument("--train_audio", nargs="+", help="formatted sets")
        group.add_argument("--train_units", nargs="+", help="their unit dumps")
        group.add_argument("--train_weights", nargs="+", type=float, help="default: 1 each")
        group.add_argument("--valid_audio", help="a formatted set")
        group.add_argument("--valid_units", help="its unit dump")
        group.add_argument("--start_from", help="the vocoder/ of a model folder, to fine-tune")
        group.add_argument("--centroids", help="the codebook's, for unit_embeddings")
        tts_choices.add_arguments(group)

    @classmethod
    def describe_data(cls, args: argparse.Namespace) -> dict[str, Any]:
        for name in ("train_audio", "train_units"):  # a config may give one without a list
            if isinstance(getattr(args, name), str):
                setattr(args, name, [getattr(args, name)])
        dumps = {name: UnitDump(Path(name)) for name in (*args.train_units, args.valid_units)}
        codebooks = {name: dump.codebook for name, dump in dumps.items()}
        if args.start_from:
            start = VocoderFolder(Path(args.start_from)).config
            codebooks[args.start_from], args.tts = start.codebook, start.tts
            args.tts_conf = args.tts_conf | {"generator_conf": start.tts_conf.get("generator_conf")}
        check_same_codebook(codebooks)
        dump = dumps[args.valid_units]
        if (hop := hop_length(dump.frame_rate), dump.deduplicated) != (HOP_LENGTH, True):
            framing = {"hop_length": hop, "deduplicated": dump.deduplicated}
            generator = (args.tts_conf.get("generator_conf") or {}) | framing
            args.tts_conf = args.tts_conf | {"generator_conf": generator}
        corpora = [FormattedSet(Path(name)) for name in args.train_audio]
        if {len(args.train_units), len(args.train_weights or corpora)} != {len(corpora)}:
            raise ValueError("give one unit dump and one weight for each --train_audio")
        return {
            "data": [corpus.fingerprint for corpus in corpora],
            "codebook": dump.codebook,
            "num_units": dump.num_units,
            "voices": sorted({speaker for corpus in corpora for speaker in corpus.speaker_seconds}),
        }

    @classmethod
    def build_dataset(cls, args: argparse.Namespace, train: bool) -> Clips:
        if not train:
            valid = ClipSet(Path(args.valid_audio), Path(args.valid_units))
            return Clips([valid], [1], args.voices)
        sets = list(map(ClipSet, map(Path, args.train_audio), map(Path, args.train_units)))
        return Clips(sets, args.train_weights or [1] * len(sets), args.voices)

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> ESPnetGANTTSModel:
        sizes = {"idim": args.num_units, "spks": len(args.voices)}
        tts = construct(tts_choices.get_class(args.tts), args.tts_conf, "tts_conf", **sizes)
        return ESPnetGANTTSModel(*[None] * 6, tts=tts)  # no features, pitch or energy to extract

    @classmethod
    def build_placed_model(cls, args: argparse.Namespace, ranks: Ranks) -> Any:
        model = super().build_placed_model(args, ranks)
        if args.start_from:
            start = VocoderFolder(Path(args.start_from))
            weights, known = read_weights(start.path / GENERATOR), start.config.voices
            table = weights["voices.weight"]  # a new voice starts as the average one
            rows = [table[known.index(v)] if v in known else table.mean(0) for v in args.voices]
            model.tts.generator.load_state_dict(weights | {"voices.weight": torch.stack(rows)})
        elif args.unit_embeddings == "centroids":
            if not args.centroids:
                raise ValueError("unit_embeddings: centroids needs --centroids")
            table = model.tts.generator.units.weight
            table.data.copy_(as_embeddings(Path(args.centroids), table.shape[1]))
        return model

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: Any) -> list[torch.optim.Optimizer]:
        return [
            cls.build_optimizer(args.optim, args.optim_conf, model.tts.generator.parameters()),
            cls.build_optimizer(
                args.optim2, args.optim2_conf, model.tts.discriminator.parameters()
            ),
        ]

    @classmethod
    def load_trained(cls, model: Any, output_dir: Path) -> None:
        load_weights(model.tts.generator, output_dir / "model" / GENERATOR)
