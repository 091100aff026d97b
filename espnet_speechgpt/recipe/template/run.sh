#!/usr/bin/env bash
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
. ./db.sh

configs=(language units vocoder instruct tokens lm1 lm2)
if [ -n "$DIALOGUES" ] || [ -e data/dialogues/train.jsonl ]; then
    configs+=(text2unit lm3)
elif grep -q '^frozen: *true' conf/tokens.yaml; then
    configs+=(text2unit) # a frozen LLM answers without dialogues, unlike one trained as in the paper
fi
options=()
for name in "${configs[@]}"; do
    options+=("--${name}_config" "conf/$name.yaml")
done
exec ./speechgpt.sh "${options[@]}" "$@"
