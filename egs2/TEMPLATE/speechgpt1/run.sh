#!/usr/bin/env bash
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# Once data/dialogues/ holds a dialogue set, add: --lm3_config conf/lm3.yaml
./speechgpt.sh \
    --units_config conf/units.yaml \
    --vocoder_config conf/vocoder.yaml \
    --instruct_config conf/instruct.yaml \
    --tokens_config conf/tokens.yaml \
    --lm1_config conf/lm1.yaml \
    --lm2_config conf/lm2.yaml \
    "$@"
