"""Download AN4, unless the folder is there."""

import argparse
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus.layouts import an4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not folder.exists():
        with user_facing():
            an4.download(folder)


if __name__ == "__main__":
    main()
