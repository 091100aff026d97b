"""Write AN4's data directories, downloading the corpus if asked to."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus import an4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("datadir", type=Path)
    parser.add_argument("--download", action="store_true", help="fetch a corpus that is missing")
    args = parser.parse_args()
    with user_facing():
        if args.download and not args.corpus.exists():
            an4.download(args.corpus)
        an4.prepare(args.corpus, args.datadir)


if __name__ == "__main__":
    main()
