"""`download URL FOLDER VARIABLE`: unpack a recipe's corpus there, unless the folder exists."""

import sys
from pathlib import Path

from espnet_speechgpt.artefacts.downloads import download_corpus
from espnet_speechgpt.bin.errors import user_facing

if __name__ == "__main__" and not (folder := Path(sys.argv[2])).exists():
    with user_facing():
        download_corpus(sys.argv[1], folder, sys.argv[3])
