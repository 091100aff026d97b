#!/usr/bin/env bash
# Install ParallelWaveGAN into the environment that the recipes use. Does nothing if it is there.
#
# It can't be an extra of the package: its setup.py imports pip, so it builds only without
# isolation, and its own pins don't resolve. This takes only what its generators import.
set -eo pipefail
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=/dev/null
. "$tools/activate.sh"

check='from espnet_speechgpt.vocoder.parallel_wavegan import import_package; import_package()'
python3 -c "$check" 2>/dev/null && exit 0

if uv=$(PATH=$PATH:$tools/bootstrap/uv/bin command -v uv); then
    install=("$uv" pip install --quiet --python "$(command -v python3)")
else
    install=(python3 -m pip install --quiet)
fi
"${install[@]}" h5py==3.16.0 pip 'setuptools<82' wheel
"${install[@]}" --no-build-isolation --no-deps parallel-wavegan==0.6.1
python3 -c "$check"
