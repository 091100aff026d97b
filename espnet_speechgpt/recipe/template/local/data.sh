#!/usr/bin/env bash
# Stage 1: data.sh DATADIR [options of `speechgpt prepare`]
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh
datadir=${1:-data}
speechgpt=(python3 -m espnet_speechgpt.bin.speechgpt)

if [ -n "$CORPUS" ]; then
    "${speechgpt[@]}" prepare "$CORPUS" "$datadir" "${@:2}"
elif [ ! -d "$datadir" ] && [ -z "$DIALOGUES" ]; then
    echo "error: set CORPUS in db.sh, or put the data directories in $datadir" >&2
    exit 1
fi
if [ -n "$DIALOGUES" ]; then
    "${speechgpt[@]}" prepare-dialogues "$DIALOGUES" "$datadir"
fi
