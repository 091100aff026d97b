#!/usr/bin/env bash
# Stage 1. Write the Kaldi data directories train, valid and test into the folder $1.
# Until you add that here, this checks that they have been made by hand.
set -eo pipefail
datadir=${1:-data}

if ! compgen -G "$datadir/*/wav.scp" >/dev/null; then
    echo "error: put wav.scp, text and utt2spk in $datadir/train, valid and test" >&2
    exit 1
fi
