#!/usr/bin/env bash
# Stage 1: data.sh DATADIR [--subsets train-clean-100,dev-clean,test-clean]
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh
datadir=${1:-data}
speechgpt=(python3 -m espnet_speechgpt.bin.speechgpt)

if [ -z "$LIBRISPEECH" ] || [ -z "$DIALOGUES" ]; then
    echo "error: set LIBRISPEECH and DIALOGUES, in db.sh or in the environment" >&2
    exit 1
fi
"${speechgpt[@]}" prepare --layout librispeech "$LIBRISPEECH" "$datadir" "${@:2}"
"${speechgpt[@]}" prepare-dialogues "$DIALOGUES" "$datadir"
