"""`speechgpt evaluate`: a recipe's stages 2, 13 and 14, on any model."""

import argparse
import json
import re
import shlex
from pathlib import Path
from typing import Any

from espnet_speechgpt.bin.parsing import add_alone
from espnet_speechgpt.bin.zoo_commands import MODEL_OR_DEFAULT_HELP
from espnet_speechgpt.settings import spellings
from espnet_speechgpt.zoo.fetching import DEFAULT, locate
from espnet_speechgpt.zoo.folder import ModelFolder

_BENCHMARKS = {
    "questions": "a table of Questions, Answer and Wav Filename, as in Llama Questions",
    "pairs": "a table of right and wrong recordings",
    "text": "a file with a text on each line, for its perplexity",
}


def add_command(commands: Any) -> None:
    parser = add_alone(
        commands, "evaluate", evaluate, "score a model, and write a report", allow_abbrev=False
    )
    parser.epilog = "It also takes run.sh's options, such as --inference_args '--sampling beam=5'."
    parser.set_defaults(recipe_options=[])
    parser.add_argument("--model", default=DEFAULT, help=MODEL_OR_DEFAULT_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--json", action="store_true", help="print results.json")
    parser.add_argument(
        *spellings("test_sets"), nargs="+", type=Path, default=[], help="Kaldi data directories"
    )
    for kind, meaning in _BENCHMARKS.items():
        parser.add_argument(f"--{kind}", nargs="+", type=Path, default=[], help=meaning)


def evaluate(args: argparse.Namespace) -> None:
    from espnet_speechgpt.bin import stage

    sets = [path.absolute() for path in args.test_sets]
    if not sets and not any(getattr(args, kind) for kind in _BENCHMARKS):
        raise ValueError("give --test-sets, --questions, --pairs or --text")
    if len({path.parent for path in sets}) > 1 or any(len(p.name.split()) > 1 for p in sets):
        raise ValueError("--test-sets must lie in one folder, and have no space in their names")
    words = ["--download_model", args.model, "--stage", "2", "--stop_stage", "14"]
    words += [f"--expdir={args.output}", f"--dumpdir={args.output / 'dump'}"]
    words += [f"--datadir={sets[0].parent if sets else args.output}"]
    words += ["--test_sets", " ".join(path.name for path in sets)]
    for kind in _BENCHMARKS:
        if files := getattr(args, kind):
            named = {"_".join(re.findall(r"[\w.-]+", path.stem)): str(path) for path in files}
            if len(named) < len(files):
                raise ValueError(f"two of the --{kind} files have one name")
            listed = json.dumps(named, ensure_ascii=False)
            words += ["--evaluation_args", shlex.join([f"--{kind}", listed])]
    options = stage.parse_options([*words, *args.recipe_options])
    if options.backbone:
        raise ValueError("--backbone trains new connections, which is for a recipe's run.sh")
    ModelFolder(locate(args.model))  # a recipe would train the parts that it lacks
    options.skip_stages += range(3, 13)
    stage.check_run(options)
    stage.run_stages(options)
    if args.json:
        print(json.dumps(json.loads((args.output / options.tag / "results.json").read_bytes())))
