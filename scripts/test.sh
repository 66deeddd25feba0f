# shellcheck shell=bash
# The cmocka programs, two at a time.

# count WORD LOG...: adds up cmocka's closing lines, such as "[  PASSED  ] 3 test(s).".
count() {
    local word=$1
    shift
    sed -nE "s/^\[ +$word +\] (.*: )?([0-9]+) test\(s\).*/\2/p" "$@" | awk '{ sum += $1 } END { print sum + 0 }'
}

# run_test NAME LOG VERBOSE: prints nothing until the program has ended.
run_test() {
    local name=$1 log=$2 verbose=$3 start=$SECONDS status=0
    timeout 900 "build/tests/test_$name" >"$log" 2>&1 || status=$?
    if ((status != 0 && $(count FAILED "$log") == 0)); then
        echo "[  FAILED  ] 1 test(s): the program ended with status $status" >>"$log"
    fi
    {
        flock 9
        if ((status != 0)) || $verbose; then cat "$log"; else grep -E '^\[ +SKIPPED +\] \w+$' "$log" | sort -u || true; fi
        printf '%-20s %-6s %3d s\n' "$name" "$( ((status == 0)) && echo ok || echo FAILED)" $((SECONDS - start))
    } 9<"$logs"
}

commands+=('test [NAME]|run every test program, or tests/test_NAME.c')
command_test() {
    local names=("$@") verbose=true name running=0 failed
    if ((${#names[@]} == 0)); then
        verbose=false
        for name in tests/test_*.c; do names+=("$(basename "$name" .c | cut -d_ -f2-)"); done
    fi
    for name in "${names[@]}"; do
        [[ -f tests/test_$name.c ]] || die "there is no tests/test_$name.c"
    done
    if [[ " ${names[*]} " == *' msl '* ]]; then (need_packages "${metal_packages[@]}") || true; fi # else they skip
    build "${names[@]/#/build/tests/test_}"
    use_lavapipe
    export CPATH=$prefix/include${CPATH:+:$CPATH} # for tests that compile a host
    logs=$(mktemp -d)
    trap 'rm -rf "$logs"' EXIT
    for name in "${names[@]}"; do
        if ((running++ >= 2)); then wait -n; fi
        run_test "$name" "$logs/$name" "$verbose" &
    done
    wait
    failed=$(count FAILED "$logs"/*)
    echo "$(count PASSED "$logs"/*) passed, $failed failed, $(count SKIPPED "$logs"/*) skipped"
    ((failed == 0))
}
