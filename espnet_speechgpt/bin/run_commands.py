"""The `speechgpt` commands that start a recipe, and compare its runs."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from espnet_speechgpt.bin.parsing import add_alone

TEMPLATE = Path(__file__).parents[1] / "recipe/template"


def add_commands(commands: Any) -> None:
    parser = add_alone(commands, "new", new, "start a recipe; files that are there are kept")
    parser.add_argument("folder", type=Path)
    meaning = "configs for speech layers around a frozen LLM, not for the paper's way on a GPU"
    parser.add_argument("--cpu", action="store_true", help=meaning)

    parser = add_alone(
        commands, "compare", compare, "show how two runs' settings and scores differ"
    )
    parser.add_argument("runs", nargs=2, type=Path, help="each an --expdir, or a --tag in one")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def new(args: argparse.Namespace) -> None:
    for_cpu = TEMPLATE / "conf/cpu"
    files = {path: Path("conf", path.name) for path in for_cpu.iterdir() if args.cpu}
    others = (path for path in TEMPLATE.rglob("*") if path.is_file() and path.parent != for_cpu)
    for source, name in (files | {path: path.relative_to(TEMPLATE) for path in others}).items():
        if (target := args.folder / name).exists():
            continue
        text = source.read_text("utf-8")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(
            text.replace("@BIN@", shlex.quote(str(Path(sys.executable).parent))), "utf-8"
        )
        if text.startswith("#!"):
            target.chmod(target.stat().st_mode | 0o111)
    db, conf, run = (args.folder / name for name in ("db.sh", "conf", "run.sh"))
    print(f"Next: name your data in {db}, look over {conf}, and run {run}")


def compare(args: argparse.Namespace) -> None:
    from espnet_speechgpt.evaluation.runs import Run, comparison

    first, second = (
        Run(tagged if (tagged := Path("exp", each)).exists() and not each.exists() else each)
        for each in args.runs
    )
    print(comparison(first, second, args.json))
