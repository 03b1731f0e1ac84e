#!/usr/bin/env bash
# Usage: follow_tutorial.sh TUNE [--without-gpu]
# Follows the tutorial that came with the program TUNE, in an empty folder, as a new user would: it saves each block
# marked file=NAME and runs each sh block. --without-gpu leaves out the blocks marked "sh gpu", and those marked
# "sh nvcc" if there is no nvcc; tuning then needs a stand-in for the GPU worker in TUNEFORK_GPU_WORKER.
set -euo pipefail

bin=$(dirname "$(readlink -f "$1")")
tutorial=$bin/../share/doc/tunefork/docs/tutorial.md
[[ -f $tutorial ]] || tutorial=$(dirname "$(readlink -f "$0")")/../../docs/tutorial.md
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export PATH=$bin:$PATH:/usr/local/cuda/bin
runnable=(sh)
if [[ ${2:-} != --without-gpu ]]; then
    runnable+=('sh nvcc' 'sh gpu')
elif command -v nvcc >/dev/null; then
    runnable+=('sh nvcc')
fi

kind=
block=
while IFS= read -r line; do
    if [[ $line != '```'* ]]; then
        block+=$line$'\n'
    elif [[ $line != '```' ]]; then
        kind=${line#'```'} block=
    elif [[ $kind == *file=* ]]; then
        printf '%s' "$block" >"${kind#*file=}"
    elif printf '%s\n' "${runnable[@]}" | grep -Fx "$kind" >/dev/null; then
        bash -euxo pipefail -c "$block" </dev/null
    fi
done <"$tutorial"
echo "followed the tutorial in $SECONDS s"
