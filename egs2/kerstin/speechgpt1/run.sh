#!/usr/bin/env bash
# German, from 1.7 hours of one speaker.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

options=()
for name in language units vocoder text2unit instruct tokens lm1 lm2 inference evaluation; do
    config=conf/$name.yaml
    [ -e "$config" ] || config=../../TEMPLATE/speechgpt1/conf/cpu/$name.yaml
    options+=("--${name}_config" "$config")
done
exec ./speechgpt.sh "${options[@]}" --vocoder_args "--max_steps 2000" "$@"
