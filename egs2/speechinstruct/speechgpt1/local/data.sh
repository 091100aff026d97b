#!/usr/bin/env bash
# Stage 1: data.sh DATADIR audio|files
set -eo pipefail
# shellcheck source=/dev/null
. ./db.sh
datadir=${1:-data}
speechgpt=(python3 -m espnet_speechgpt.bin.speechgpt)

need() {
    for name; do
        [ -n "${!name}" ] || { echo "error: set $name, in db.sh or in the environment" >&2 && exit 1; }
    done
}

prepare() {
    "${speechgpt[@]}" prepare --layout "$1" --prefix "$1_" "$2" "$datadir"
}

if [ "${2:-audio}" = audio ]; then
    need LIBRILIGHT GIGASPEECH COMMONVOICE LIBRISPEECH MOSS
    prepare libri_light "$LIBRILIGHT"
    prepare gigaspeech "$GIGASPEECH"
    prepare common_voice "$COMMONVOICE"
    prepare librispeech "$LIBRISPEECH"
else
    need SPEECHINSTRUCT
fi
if [ -n "$LJSPEECH" ]; then
    prepare ljspeech "$LJSPEECH"
fi
if [ -n "$MOSS" ]; then
    "${speechgpt[@]}" prepare-dialogues --skip-bad-records "$MOSS"/en_*.json "$datadir"
fi
