# shellcheck shell=bash
# Where the data is, by whole paths. An environment variable of the same name overrides each.
export LIBRISPEECH=${LIBRISPEECH:-} # holds the subsets, such as train-clean-100
export DIALOGUES=${DIALOGUES:-}     # such as databricks-dolly-15k.jsonl
