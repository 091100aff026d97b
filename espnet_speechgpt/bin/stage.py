"""Run stages of a recipe. `speechgpt.sh` calls this once for each."""

import argparse
import os
import signal
import sys
from contextlib import ExitStack

from espnet_speechgpt.bin.errors import OneLineParser, user_facing
from espnet_speechgpt.recipe.options import add_options, parse
from espnet_speechgpt.recipe.running import STAGES, check_run, is_selected, lock_run, run_stage


def parse_options(words: list[str]) -> argparse.Namespace:
    parser = OneLineParser(
        usage="run.sh [--option value]...",
        description="\n".join(
            f"{stage.number:3}  {'with a frozen backbone: ' * bool(stage.frozen)}{stage.title}"
            for stage in STAGES
        ),
        epilog="Relative paths start at the recipe's folder.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_options(parser)
    parser.add_argument("--only", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--then", help=argparse.SUPPRESS)
    return parse(parser, words)


def run_stages(options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        for lock in [] if options.only else lock_run(options):  # or speechgpt.sh has them
            stack.enter_context(lock)
        for stage in STAGES:
            if is_selected(stage.number, options) and options.only in (None, stage.number):
                run_stage(stage, options)


def _become_script(options: argparse.Namespace) -> None:
    """For `--then SCRIPT`, given first: lock the folders, and become what runs each stage."""
    for lock in (_locks := lock_run(options)):
        os.set_inheritable(lock.fileno(), True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    stages = " ".join(str(s.number) for s in STAGES if is_selected(s.number, options))
    os.execvpe("bash", ["bash", *sys.argv[2:]], os.environ | {"SPEECHGPT_STAGES": f" {stages} "})


def main(words: list[str] | None = None) -> None:
    options = parse_options(sys.argv[1:] if words is None else words)
    with user_facing():
        if not options.only:
            check_run(options)
        (_become_script if options.then else run_stages)(options)


if __name__ == "__main__":
    main()
