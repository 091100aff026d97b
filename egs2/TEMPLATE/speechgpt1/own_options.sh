# shellcheck shell=bash
# For a run.sh that has options of its own. Each is a variable, which holds its default:
#
#     smoke=false
#     own_options=(smoke)
#     . ./own_options.sh
#
# `--smoke X` or `--smoke=X` then sets it, and the other words are left in the array `given`.
# --help prints the comment at the top of run.sh, and then the stages' options.
given=()
while [ $# -gt 0 ]; do
    name=${1%%=*}
    # shellcheck disable=SC2154
    if [[ $1 == -h || $1 == --help ]]; then
        sed -n '2,/^[^#]/s/^# //p' run.sh
        exec ./speechgpt.sh --help
    elif [[ $1 != --* || $name == *" "* || " ${own_options[*]} " != *" ${name#--} "* ]]; then
        given+=("$1")
    elif [[ $1 == *=* ]]; then
        printf -v "${name#--}" %s "${1#*=}"
    else
        printf -v "${name#--}" %s "${2:-}"
        shift || true
    fi
    shift || true
done
