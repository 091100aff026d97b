"""Download AN4 to the folder that is named, unless that is there."""

import sys
from pathlib import Path

from espnet_speechgpt.bin.errors import user_facing
from espnet_speechgpt.corpus.layouts import an4

if __name__ == "__main__" and not (folder := Path(sys.argv[1])).exists():
    with user_facing():
        an4.download(folder)
