#!/usr/bin/env bash
# Stage 1: data.sh DATADIR
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh

if [ "$AN4" = downloads ]; then
    AN4=downloads/an4
    python3 -m espnet_speechgpt.bin.download_an4 "$AN4"
fi
exec python3 -m espnet_speechgpt.bin.speechgpt prepare --layout an4 "$AN4" "${1:-data}"
