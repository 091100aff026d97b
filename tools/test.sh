#!/usr/bin/env bash
# Run the tests, setting up tools/venv first if needed. Arguments go to pytest.
set -eo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. tools/activate.sh
exec python3 -m pytest "$@"
