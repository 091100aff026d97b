# shellcheck shell=bash
MAIN_ROOT=../../..
# shellcheck source=/dev/null
. "$MAIN_ROOT/tools/activate.sh"

export PYTHONUTF8=1 # file names and logs keep every letter, whatever the locale
