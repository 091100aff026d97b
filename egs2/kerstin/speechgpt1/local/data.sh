#!/usr/bin/env bash
# Stage 1: data.sh DATADIR
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh

if [ "$KERSTIN" = downloads ]; then
    url=https://github.com/rhasspy/dataset-voice-kerstin/archive/f731271.tar.gz
    python3 -m espnet_speechgpt.bin.download "$url" downloads/kerstin KERSTIN
    KERSTIN=downloads/kerstin
fi
exec python3 -m espnet_speechgpt.bin.speechgpt prepare --share-speakers "$KERSTIN" "${1:-data}"
