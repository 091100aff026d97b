"""Decode one job's share of a set's recordings."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.cluster.shards import add_job_options
from espnet_speechgpt.corpus.checking import Limits
from espnet_speechgpt.corpus.formatting import format_shard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("seconds", type=float, nargs="*", help="the shortest and the longest")
    add_job_options(parser)
    args = parser.parse_args()
    with user_facing():
        format_shard(args.output, Limits(*args.seconds), args.job, args.jobs)


if __name__ == "__main__":
    main()
