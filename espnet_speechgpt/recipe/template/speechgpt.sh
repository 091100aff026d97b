#!/usr/bin/env bash
# The stages of every recipe, in order. `run.sh --help` lists the options.
#
# Each stage is a process of its own, so that it gives its memory back. It reads the same options,
# and makes only what hasn't been made from the same inputs.
set -eo pipefail

. ./path.sh
. ./cmd.sh

case " $* " in
    *" --help "* | *" -h "*) exec python3 -m espnet_speechgpt.bin.stage --help ;;
esac

# Start again with the stages to run, and with the locks that keep a second run out of the folders.
[ -n "${SPEECHGPT_STAGES:-}" ] || exec python3 -m espnet_speechgpt.bin.stage --then "$0" "$@"
selected=$SPEECHGPT_STAGES
unset SPEECHGPT_STAGES

options=("$@")
stage() {
    [[ $selected == *" $1 "* ]] || return 0
    SPEECHGPT_PARENT=$$ python3 -m espnet_speechgpt.bin.stage --only "$1" "${options[@]}"
}

stage 1  # prepare data (local/data.sh)
stage 2  # check and format it
stage 3  # learn the k-means codebook
stage 4  # extract units
stage 5  # train the vocoder
stage 6  # train text-to-unit
stage 7  # build SpeechInstruct
stage 8  # expand the vocabulary, tokenise
stage 9  # LM stage 1
stage 10 # LM stage 2
stage 11 # LM stage 3 (LoRA)
stage 12 # pack
stage 13 # decode the test sets
stage 14 # score and report
stage 15 # upload

[ ! -e local/finish.sh ] || exec bash local/finish.sh "${options[@]}"
