#!/usr/bin/env bash
# What `kiln`, `./dev` and `python` are to the manual's blocks: the real ones, with less work to do on a software device.
set -euo pipefail

# with OPTION VALUE: replaces the value of an option in `arguments`, if it is there.
with() {
    local i
    for i in "${!arguments[@]}"; do
        [[ ${arguments[i]} != "$1" ]] || arguments[i + 1]=$2
    done
}

# always OPTION VALUE: likewise, or adds the option.
always() {
    if [[ " ${arguments[*]} " == *" $1 "* ]]; then with "$@"; else arguments+=("$@"); fi
}

program=${0##*/}
if [[ $program == dev && ${1:-} =~ ^(kiln|renderer)$ ]]; then program=$1 && shift; fi
arguments=("$@")
case $program in
dev) with --steps 4 && HOME=$KILN_HOME exec "$KILN_ROOT/dev" "${arguments[@]}" ;;
python) exec "$KILN_ROOT/.deps/reference/bin/python" "$@" ;;
renderer) always --display 64x36 && with --size 32x18 && always --frames 4 ;;
kiln)
    if [[ ${1:-} =~ ^(bench|tune)$ ]]; then with --size 64x36 && with --display 128x72; fi
    if [[ ${1:-} == tune ]]; then always --budget 2; fi
    ;;
esac
exec "$KILN_ROOT/build/$program" "${arguments[@]}"
