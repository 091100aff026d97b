#!/usr/bin/env bash
# ASR, TTS and resynthesis on AN4. It has no dialogues, so there is no LM stage 3.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

exec ./speechgpt.sh \
    --language_config conf/language.yaml \
    --units_config conf/units.yaml \
    --vocoder_config conf/vocoder.yaml \
    --instruct_config conf/instruct.yaml \
    --tokens_config conf/tokens.yaml \
    --lm1_config conf/lm1.yaml \
    --lm2_config conf/lm2.yaml \
    --inference_config conf/inference.yaml \
    "$@"
