#!/usr/bin/env bash
# Run the tests, setting up tools/venv first if needed. Arguments go to pytest.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. tools/activate.sh
if [ $# -eq 0 ] && python3 -c 'import xdist' 2>/dev/null; then
    # Most of the time goes into imports and waiting for jobs, which more threads don't speed up.
    export OMP_NUM_THREADS=1
    set -- --numprocesses 3 --dist loadgroup --no-loadscope-reorder
fi
exec python3 -m pytest "$@"
