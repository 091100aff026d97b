#!/usr/bin/env bash
# Stage 1: data.sh DATADIR
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh

if [ "$AN4" = downloads ]; then
    exec python3 -m espnet_speechgpt.bin.prepare_an4 --download downloads/an4 "${1:-data}"
fi
exec python3 -m espnet_speechgpt.bin.prepare_an4 "$AN4" "${1:-data}"
