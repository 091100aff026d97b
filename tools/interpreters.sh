# shellcheck shell=bash
# Finding uv and a Python, or fetching them into tools/bootstrap. Each function prints a path.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
uv_version=0.14.0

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

# find_python VERSION
find_python() {
    local version=$1 candidate conda uv fetched=$tools/bootstrap/python$1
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
    uv=$(find_uv)
    { "$uv" python install --no-bin "$version" >&2 && "$uv" python find --no-project "$version"; } ||
        fail "can't find or fetch Python $version: install it, and name it with PYTHON=..."
}
