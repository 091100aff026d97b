# shellcheck shell=bash
# Where the corpora are. An environment variable of the same name overrides each.
# "downloads" fetches a copy into the recipe's downloads/ folder.
export AN4=${AN4:-downloads}
