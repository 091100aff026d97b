"""Run stages of a recipe. `speechgpt.sh` calls this once for each."""

import argparse
import sys
from contextlib import ExitStack

from espnet_speechgpt.bin.errors import OneLineParser, user_facing
from espnet_speechgpt.recipe.locks import lock_run
from espnet_speechgpt.recipe.options import add_options, parse
from espnet_speechgpt.recipe.stages import STAGES, run_stage


def parse_options(words: list[str]) -> argparse.Namespace:
    parser = OneLineParser(
        usage="run.sh [--option value]...",
        description="\n".join(f"{number:3}  {stage.title}" for number, stage in STAGES.items()),
        epilog="Relative paths start at the recipe's folder.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_options(parser)
    parser.add_argument("--only", type=int, choices=STAGES, help=argparse.SUPPRESS)
    return parse(parser, words)


def run_stages(options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        for lock in [] if options.only else lock_run(options):  # or speechgpt.sh has them
            stack.enter_context(lock)
        for number in [options.only] if options.only else STAGES:
            run_stage(number, options)


def main(words: list[str] | None = None) -> None:
    options = parse_options(sys.argv[1:] if words is None else words)
    with user_facing():
        run_stages(options)


if __name__ == "__main__":
    main()
