"""The `speechgpt` commands that fetch models, and convert them from and to other formats."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from espnet_speechgpt.artefacts.whole import new_folder
from espnet_speechgpt.bin.parsing import add_alone, spellings
from espnet_speechgpt.foreign.sources import PARTS, RELEASE, RELEASED_LAYER, Sources

MODEL_HELP = "a model folder, a zip, a URL, or a model-zoo or Hub tag"
_IMPORT = {
    "lm": f"a folder or Hub name (default: {RELEASE['lm']})",
    "adapter": f"a peft adapter to merge (default, without --lm: {RELEASE['adapter']})",
    "encoder": "fairseq's HuBERT as a file or URL, or a transformers model (default: mHuBERT)",
    "layer": f"of the encoder (default: {RELEASED_LAYER})",
    "kmeans": "joblib, .npy or .safetensors, as a file or URL (default: mHuBERT's 1000 units)",
    "vocoder": "a checkpoint of CodeHiFiGAN or ParallelWaveGAN (default: the released one)",
    "vocoder_config": "default: the config.json or config.yml beside it",
    "speakers": "a spk2idx file, which names the vocoder's voices",
    "durations": "a recipe's unit dump, for a vocoder that predicts no durations",
    "base": "a model or a codebook: what is not given comes from it, and not from the release",
}


def add_commands(commands: Any) -> None:
    command = partial(add_alone, commands)

    parser = command("download", download, "fetch a model's newest version, and print its folder")
    parser.add_argument("model", help=MODEL_HELP)

    parser = command("import", import_, "convert the released SpeechGPT, or other checkpoints")
    for name, meaning in _IMPORT.items():
        parser.add_argument(*spellings(name), help=meaning, metavar="X")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="only these, and the units")
    _add_output(parser)

    parser = command("export", export, "write the LM for transformers, peft, llama.cpp or vLLM")
    parser.add_argument("--model", required=True, help=MODEL_HELP)
    parser.add_argument(
        "--what",
        choices=("merged", "adapter", "base"),
        default="merged",
        help="the LM with its adapter merged (the default), the adapter, or the LM without it",
    )
    _add_output(parser)

    parser = command("export-units", export_units, "write unit dumps for ParallelWaveGAN's recipes")
    parser.add_argument("dumps", nargs="+", type=Path, help="such as dump/units/train-*")
    _add_output(parser)


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder")


def download(args: argparse.Namespace) -> None:
    from espnet_speechgpt.zoo.fetching import locate
    from espnet_speechgpt.zoo.folder import Parts

    print(Parts(locate(args.model, anew=True)).path)


def import_(args: argparse.Namespace) -> None:
    given = {name: getattr(args, name) for name in Sources.model_fields}
    sources = Sources.parse(given, "import").completed()
    with new_folder(args.output) as folder:
        from espnet_speechgpt.foreign.importing import import_model

        import_model(sources, folder)
    print(args.output)


def export(args: argparse.Namespace) -> None:
    from espnet_speechgpt.zoo.fetching import locate
    from espnet_speechgpt.zoo.folder import Parts

    with new_folder(args.output) as folder:
        model = Parts(locate(args.model))
        from espnet_speechgpt.foreign.exporting import export_lm

        export_lm(model, args.what, folder)
    print(args.output)


def export_units(args: argparse.Namespace) -> None:
    from espnet_speechgpt.foreign import pwg_data

    with new_folder(args.output) as folder:
        pwg_data.export_units(args.dumps, folder, args.output)
    print(args.output)
