# shellcheck shell=bash
# Where the corpus is. An environment variable of the same name overrides it.
# "downloads" fetches a copy into the recipe's downloads/ folder.
export KERSTIN=${KERSTIN:-downloads}
