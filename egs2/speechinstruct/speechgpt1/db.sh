# shellcheck shell=bash
# Where the data is, by whole paths. An environment variable of the same name overrides each.

# To start from audio:
export LIBRILIGHT=${LIBRILIGHT:-}     # holds small, medium or large
export GIGASPEECH=${GIGASPEECH:-}     # holds GigaSpeech.json
export COMMONVOICE=${COMMONVOICE:-}   # the English folder, which holds clips
export LIBRISPEECH=${LIBRISPEECH:-}   # holds the subsets
export MOSS=${MOSS:-}                 # holds moss-002-sft-data's en_*.json

# To start from the released files (--source files):
export SPEECHINSTRUCT=${SPEECHINSTRUCT:-} # holds {cross_modal,chain_of_modality}_instruction.jsonl
export STAGE1_UNITS=${STAGE1_UNITS:-}     # optional: one <sosp>...<eosp> a line

export LJSPEECH=${LJSPEECH:-} # optional: trains the vocoder, in place of LibriSpeech
