#!/usr/bin/env bash
# Start a recipe that follows this checkout: setup.sh [--cpu] DIR. It is `speechgpt new`, but with
# the checkout's own environment and stages.
set -eo pipefail

folder=${*: -1}
if [ $# -lt 1 ] || [ $# -gt 2 ] || [[ $folder == -* ]]; then
    echo "usage: $0 [--cpu] DIR" >&2
    exit 2
fi
template=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=${template%/egs2/TEMPLATE/speechgpt1}
# shellcheck source=/dev/null
. "$root/tools/activate.sh"
mkdir -p "$folder"
(
    cd "$folder"
    # A recipe beside the others can move with the checkout.
    [ "$(cd ../../.. && pwd -P)" = "$root" ] && root=../../..
    [ -e speechgpt.sh ] || ln -sf "$root/egs2/TEMPLATE/speechgpt1/speechgpt.sh" speechgpt.sh
    if [ ! -e path.sh ]; then
        while IFS= read -r line; do
            [[ $line == MAIN_ROOT=* ]] && printf -v line 'MAIN_ROOT=%q' "$root"
            echo "$line"
        done <"$template/path.sh" >path.sh
    fi
)
exec python3 -m espnet_speechgpt.bin.speechgpt new "$@"
