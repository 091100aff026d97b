#!/usr/bin/env bash
# SpeechGPT as published.
#     --settings paper|released    the paper's settings, or those of its released code
#     --source audio|files         build SpeechInstruct from the corpora, or read the released files
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
. ./db.sh

settings=paper
source=audio
own_options=(settings source)
. ./own_options.sh
case $settings in
    paper | released) ;;
    *) echo "error: --settings takes paper or released" >&2 && exit 2 ;;
esac

options=(--local_data_opts "$source")
for name in language units vocoder; do
    options+=("--${name}_config" "conf/$name.yaml")
done
for name in instruct tokens lm1 lm2 lm3 inference; do
    options+=("--${name}_config" "conf/$settings/$name.yaml")
done

# The package fills in $NAME itself, so that a path needs no quoting here.
# shellcheck disable=SC2016
case $source in
    audio)
        options+=(
            --train_set "gigaspeech_train common_voice_train librispeech_train"
            --lm1_set libri_light_train
            --text2unit_set librispeech_train
            --text2unit_config conf/text2unit.yaml
            --vocoder_set "$([ -n "$LJSPEECH" ] && echo ljspeech || echo librispeech)_train"
            --valid_set librispeech_valid
            --test_sets librispeech_test
        )
        ;;
    files)
        options+=(
            --train_set "" --valid_set "" --test_sets ""
            --instruct_args '--lm2 speech_data=[$SPEECHINSTRUCT/cross_modal_instruction.jsonl]'
            --instruct_args '--lm3 speech_data=[$SPEECHINSTRUCT/chain_of_modality_instruction.jsonl]'
            --instruct_args "--lm3.dialogue_passes {}" # the chain file takes their place
        )
        if [ -n "$STAGE1_UNITS" ]; then
            options+=(--instruct_args '--lm1 speech_data=[$STAGE1_UNITS]')
        else
            options+=(--lm1_config "")
        fi
        if [ -n "$LJSPEECH" ]; then
            options+=(--vocoder_set ljspeech_train)
            options+=(--valid_set ljspeech_valid --test_sets ljspeech_test)
        fi
        ;;
    *) echo "error: --source takes audio or files" >&2 && exit 2 ;;
esac
exec ./speechgpt.sh "${options[@]}" "${given[@]}"
