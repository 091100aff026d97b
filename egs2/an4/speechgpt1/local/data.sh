#!/usr/bin/env bash
# Stage 1: data.sh DATADIR
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh

if [ "$AN4" = downloads ]; then
    AN4=downloads/an4
    url=https://github.com/cmusphinx/an4/archive/b567d13.tar.gz
    python3 -m espnet_speechgpt.bin.download "$url" "$AN4" AN4
fi
exec python3 -m espnet_speechgpt.bin.speechgpt prepare --layout an4 "$AN4" "${1:-data}"
