#!/usr/bin/env bash
# An open-domain model on one GPU: run.sh --ngpu 1. `--small true` tests the wiring on a CPU.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

small=false
own_options=(small)
. ./own_options.sh

options=()
for name in language units vocoder text2unit instruct tokens lm1 lm2 lm3; do
    options+=("--${name}_config" "conf/$name.yaml")
done
case $small in
    false) ;;
    true)
        cpu=../../TEMPLATE/speechgpt1/conf/cpu
        few="--batch_size 1 --micro_batch_size 1 --warmup_steps 5 --max_valid_size 8"
        options+=(
            --units_config "$cpu/units.yaml"
            --vocoder_config "$cpu/vocoder.yaml"
            --vocoder_args "--max_steps 600 --mel_only_steps 595"
            --text2unit_config "$cpu/text2unit.yaml"
            --text2unit_args "--max_steps 300 --batch_size 8 --max_valid_size 8"
            --instruct_args "--speaking word_limit=4 --speaking beam=2"
            --tokens_args "--backbone HuggingFaceTB/SmolLM2-135M-Instruct --layers 2"
            --tokens_args "--prune_vocabulary true --lm1 length=1024 --lm3 length=1024"
            --lm1_args "$few --max_steps 20"
            --lm2_args "$few --max_steps 60"
            --lm3_args "$few --max_steps 20"
            --inference_args "--sampling max_text_tokens=32"
            --evaluation_config conf/evaluation_small.yaml
        )
        ;;
    *) echo "error: --small takes true or false" >&2 && exit 2 ;;
esac
exec ./speechgpt.sh "${options[@]}" "${given[@]}"
