# shellcheck shell=bash
# Source this from bash to get `python3` and `speechgpt`. An active environment that has the
# package is used as it is; otherwise tools/venv is, after building it if needed.

speechgpt_tools=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd -P)
if [ "$(command -v python3)" = "$speechgpt_tools/venv/bin/python3" ] ||
    ! python3 -c 'import sys; sys.path.pop(0); import espnet_speechgpt' 2>/dev/null; then
    "$speechgpt_tools/install.sh" || return 1
    # shellcheck source=/dev/null
    . "$speechgpt_tools/venv/bin/activate"
fi
unset speechgpt_tools
