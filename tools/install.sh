#!/usr/bin/env bash
# Build tools/venv with the Python of .python-version and the pins of tools/constraints.txt.
# Does nothing if it is current.
#
#   tools/install.sh [--cpu]    --cpu takes a torch without CUDA, several GB smaller
#
# PYTHON=/path/to/python chooses the interpreter of a new tools/venv; otherwise one is found or fetched.
set -euo pipefail

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
venv=$tools/venv
uv_version=0.14.0
version=$(tr -d '[:space:]' <"$tools/../.python-version")

fail() {
    echo "error: $*" >&2
    exit 1
}

version_of() {
    "$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null
}

find_uv() {
    command -v uv && return
    if [ ! -x "$tools/bootstrap/uv/bin/uv" ]; then
        # Outside the checkout, where pyenv's python3 would insist on .python-version.
        (cd / && python3 -m venv "$tools/bootstrap/uv" &&
            "$tools/bootstrap/uv/bin/python" -m pip install --quiet "uv==$uv_version") >&2 ||
            fail "can't get uv: install it, or Python's venv module (python3-venv on Debian)"
    fi
    echo "$tools/bootstrap/uv/bin/uv"
}

find_python() {
    local candidate conda fetched=$tools/bootstrap/python$version
    if [ -n "${PYTHON:-}" ]; then
        [[ $(version_of "$PYTHON") == 3.1[234] ]] ||
            fail "PYTHON=$PYTHON is not Python 3.12, 3.13 or 3.14, which ESPnet's libraries need"
        echo "$PYTHON"
        return
    fi
    for candidate in "python$version" python3 "$fetched/bin/python" \
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$version"*/bin/python; do
        [ "$(version_of "$candidate")" = "$version" ] && command -v "$candidate" && return
    done
    echo "Fetching Python $version" >&2
    for conda in micromamba mamba conda; do
        if command -v "$conda" >/dev/null &&
            "$conda" create -qy -p "$fetched" --override-channels -c conda-forge "python=$version" >&2; then
            echo "$fetched/bin/python"
            return
        fi
    done
    { "$uv" python install --no-bin "$version" >&2 && "$uv" python find --no-project "$version"; } ||
        fail "can't find or fetch Python $version: install it, and name it with PYTHON=..."
}

torch=$(cat "$venv/torch-build" 2>/dev/null || echo default)
case "$*" in
    "") ;;
    --cpu) torch=cpu ;;
    *) fail "usage: tools/install.sh [--cpu]" ;;
esac

# The path is part of it because a virtual environment breaks when its folder moves.
base="$tools $version"
wanted="$base $torch $(cat "$tools/constraints.txt" "$tools/../pyproject.toml" | cksum)"
[ "$(cat "$venv/built-from" 2>/dev/null)" = "$wanted" ] && exit 0

echo "Setting up $venv" >&2
uv=$(find_uv)
if [ "$(cat "$venv/built-in" 2>/dev/null)" != "$base" ] || ! version_of "$venv/bin/python" >/dev/null; then
    python=$(find_python)
    rm -rf "$venv"
    "$uv" venv --quiet --python "$python" "$venv"
    echo "$base" >"$venv/built-in"
fi
# Where Python may not write bytecode, every stage would otherwise compile torch again.
options=(--quiet --compile-bytecode --python tools/venv/bin/python --constraint tools/constraints.txt)
[ "$torch" = cpu ] && options+=(--torch-backend cpu --reinstall-package torch)
(cd "$tools/.." && "$uv" pip install "${options[@]}" --editable ".[bitsandbytes,piper,serve,dev]")
echo "$torch" >"$venv/torch-build"
echo "$wanted" >"$venv/built-from"
