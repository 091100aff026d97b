"""One job of a recipe's stage: a function, called with the orders in the folder that it fills."""

import argparse
import pkgutil
from pathlib import Path

from pydantic import validate_call

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.recipe.jobs import ORDERS, Job
from espnet_speechgpt.settings import read_yaml

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", help="as module:name")
    parser.add_argument("folder", type=Path)
    for option, default in {"--job": 1, "--jobs": 1, "--ngpu": 0}.items():
        parser.add_argument(option, type=int, default=default)
    args = parser.parse_args()
    with user_facing():
        job = Job(args.folder, args.job, args.jobs, args.ngpu)
        validate_call(pkgutil.resolve_name(args.function))(job, **read_yaml(job.folder / ORDERS))
