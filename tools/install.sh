#!/usr/bin/env bash
# Build tools/venv with the Python of .python-version and the pins of tools/constraints.txt.
# Does nothing if it is current.
#
#   tools/install.sh [--cpu | --cuda12]
#
# --cpu takes a torch without CUDA, several GB smaller, and --cuda12 one for an older GPU or driver.
#
# PYTHON=/path/to/python chooses the interpreter of a new tools/venv; otherwise one is found or fetched.
set -euo pipefail

# shellcheck source=interpreters.sh
. "$(dirname "${BASH_SOURCE[0]}")/interpreters.sh"
venv=$tools/venv
version=$(tr -d '[:space:]' <"$tools/../.python-version")

torch=$(cat "$venv/torch-build" 2>/dev/null || echo default)
case "$*" in
    "") ;;
    --cpu) torch=cpu ;;
    --cuda12) torch=cu126 ;;
    *) fail "usage: tools/install.sh [--cpu | --cuda12]" ;;
esac

# The path is part of it because a virtual environment breaks when its folder moves.
base="$tools $version"
wanted="$base $torch $(cat "$tools/constraints.txt" "$tools/../pyproject.toml" | cksum)"
[ "$(cat "$venv/built-from" 2>/dev/null)" = "$wanted" ] && exit 0

echo "Setting up $venv" >&2
uv=$(find_uv)
if [ "$(cat "$venv/built-in" 2>/dev/null)" != "$base" ] || ! version_of "$venv/bin/python" >/dev/null; then
    python=${PYTHON:-$(find_python "$version")}
    [[ $(version_of "$python") == 3.1[234] ]] ||
        fail "PYTHON=$python is not Python 3.12, 3.13 or 3.14, which ESPnet's libraries need"
    rm -rf "$venv"
    "$uv" venv --quiet --python "$python" "$venv"
    echo "$base" >"$venv/built-in"
fi
# Where Python may not write bytecode, every stage would otherwise compile torch again.
options=(--quiet --compile-bytecode --python tools/venv/bin/python --constraint tools/venv/constraints.txt)
cp "$tools/constraints.txt" "$venv"
if [ "$torch" != default ]; then
    options+=(--torch-backend "$torch" --reinstall-package torch --reinstall-package torchaudio)
    grep -Ev '^(cuda|nvidia)-' "$tools/constraints.txt" >"$venv/constraints.txt" # those are CUDA 13's
fi
(cd "$tools/.." && "$uv" pip install "${options[@]}" --editable ".[bitsandbytes,lhotse,piper,serve,dev]")
echo "$torch" >"$venv/torch-build"
echo "$wanted" >"$venv/built-from"
