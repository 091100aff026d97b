#!/usr/bin/env bash
# Start a recipe: setup.sh DIR. Files that DIR already has are kept.
set -euo pipefail

if [ $# -ne 1 ] || [[ $1 == -* ]]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
template=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=${template%/egs2/TEMPLATE/speechgpt1}
mkdir -p "$1/conf" "$1/local"
cd "$1"

# A recipe beside the others can move with the checkout.
[ "$(cd ../../.. && pwd -P)" = "$root" ] && root=../../..
for file in "$template"/{run.sh,cmd.sh,db.sh,local/data.sh,conf/*.yaml}; do
    [ -e "${file#"$template/"}" ] || cp "$file" "${file#"$template/"}"
done
[ -e speechgpt.sh ] || ln -sf "$root/egs2/TEMPLATE/speechgpt1/speechgpt.sh" speechgpt.sh
if [ ! -e path.sh ]; then
    while IFS= read -r line; do
        [[ $line == MAIN_ROOT=* ]] && printf -v line 'MAIN_ROOT=%q' "$root"
        echo "$line"
    done <"$template/path.sh" >path.sh
fi
echo "Next: write $1/local/data.sh, look over $1/conf, and run $1/run.sh"
