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
data=${1:-data}
python3 -m espnet_speechgpt.bin.speechgpt prepare --share-speakers "$KERSTIN" "$data"

# Smaller training sets, for `--train_set`: the whole has 90 minutes.
for minutes in 10 30; do
    mkdir -p "$data/train_${minutes}min"
    for table in wav.scp text utt2spk; do
        awk -v step=$((90 / minutes)) 'NR % step == 0' "$data/train/$table" \
            >"$data/train_${minutes}min/$table"
    done
done
