#!/usr/bin/env bash
# Install the package on Python 3.12, the oldest that ESPnet's users have, and import every module.
set -euo pipefail
# shellcheck source=interpreters.sh
. "$(dirname "${BASH_SOURCE[0]}")/interpreters.sh"

uv=$(find_uv)
python=$(find_python 3.12)
mkdir -p "$tools/bootstrap"
scratch=$(mktemp -d "$tools/bootstrap/check.XXXXXX") # beside the checkout, so that uv can link
trap 'rm -rf "$scratch"' EXIT
cd "$tools/.."
mkdir "$scratch/source"
cp -R espnet_speechgpt pyproject.toml setup.py README.md LICENSE "$scratch/source"
"$uv" venv --quiet --python "$python" "$scratch/venv"
"$uv" pip install --quiet --python "$scratch/venv/bin/python" --constraint tools/constraints.txt \
    "$scratch/source[serve]"
PYTHONPYCACHEPREFIX=$scratch/compiled "$python" -m compileall -q egs2/*/*/local
"$scratch/venv/bin/python" -I -c '
import importlib, pkgutil, espnet_speechgpt as package
modules = list(pkgutil.walk_packages(package.__path__, "espnet_speechgpt."))
for module in modules:
    importlib.import_module(module.name)
print(f"Python 3.12 imports all {len(modules)} modules")'
