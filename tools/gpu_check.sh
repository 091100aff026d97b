#!/usr/bin/env bash
# Try this machine's GPU: every stage on tiny models, held to the CPU, and then a table of speeds.
# It needs no network. Arguments go to the benchmark, such as `--jobs decoding_360M`.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. tools/activate.sh
export HF_HUB_OFFLINE=1

python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("error: torch finds no GPU")'
OMP_NUM_THREADS=1 python3 -m pytest -q --numprocesses 4 test/test_cuda.py
exec python3 tools/benchmarks/gpu.py "$@"
