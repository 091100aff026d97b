#!/usr/bin/env bash
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
. ./db.sh

configs=(language units vocoder instruct tokens lm1 lm2)
# Without dialogues, the model learns to transcribe and to read aloud, but not to answer.
if [ -n "$DIALOGUES" ] || [ -e data/dialogues/train.jsonl ]; then
    configs+=(text2unit lm3)
fi
options=()
for name in "${configs[@]}"; do
    options+=("--${name}_config" "conf/$name.yaml")
done
exec ./speechgpt.sh "${options[@]}" "$@"
