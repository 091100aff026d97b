# shellcheck shell=bash
# Where the data is, by whole paths. An environment variable of the same name overrides each.
export CORPUS=${CORPUS:-}       # a folder, or a list of recordings: whatever `speechgpt check` reads
export DIALOGUES=${DIALOGUES:-} # questions and answers, as JSON or JSON Lines
