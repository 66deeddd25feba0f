# shellcheck shell=bash
# Tests the tests: plants each fault of tests/faults.txt in a copy of the sources, and sees what notices.

# run_planted [PROGRAM [VARIABLE=VALUE...]]: returns 1 if a test fails. Without a program, runs them all.
run_planted() {
    local status=0
    env "${@:2}" build/faults/dev test "${@:1:1}" >build/faults/log 2>&1 || status=$?
    ((status < 2)) || die "the copy does not build; see build/faults/log"
    return "$status"
}

# plant NAME FILE OLD NEW
plant() {
    local text
    text=$(<"$2")
    [[ $text == *"$3"* && ${text#*"$3"} != *"$3"* ]] ||
        die "the fault '$1' no longer applies: $2 must hold this exactly once: $3"
    printf '%s\n' "${text/"$3"/"$4"}" >"build/faults/$2"
}

# need_pass PROGRAM [VARIABLE=VALUE...]: a test that fails anyway has caught nothing.
need_pass() {
    [[ -n ${passes_unplanted[$*]:-} ]] || run_planted "$@" || die "'$*' fails with no fault planted; see build/faults/log"
    passes_unplanted[$*]=1
}

# try_fault NAME FILE OLD NEW TEST
try_fault() {
    local catcher test
    read -ra catcher <<<"$5"
    plant "$@"
    if run_planted "${catcher[@]}"; then
        run_planted || true
        mapfile -t catcher < <(awk '$2 == "FAILED" && $4 == "s" { print $1; exit }' build/faults/log)
    fi
    # The first test that failed or, if the program stopped, the last that began.
    test=$(awk '$2 == "RUN" { name = $4 } $2 == "FAILED" { print name; exit }' build/faults/log)
    cp "$2" "build/faults/$2"
    if ((${#catcher[@]})); then
        need_pass "${catcher[@]}"
        printf '%-20s caught by %s: %s\n' "$1" "${catcher[0]}" "$test"
    else
        printf '%-20s MISSED\n' "$1"
        missed=$((missed + 1))
    fi
}

commands+=('faults [NAME]|plant each of a list of faults in a copy of the sources, and say which test catches it')
command_faults() {
    local lines first tried=0 missed=0
    local -A passes_unplanted=()
    mapfile -t lines < <(grep -v '^#\|^$' tests/faults.txt)
    copy_sources faults
    # What an earlier run built from a planted file is newer than the file's copy.
    for ((first = 0; first < ${#lines[@]}; first += 5)); do touch "build/faults/${lines[first + 1]}"; done
    for ((first = 0; first < ${#lines[@]}; first += 5)); do
        [[ ${1:-${lines[first]}} == "${lines[first]}" ]] || continue
        try_fault "${lines[@]:first:5}"
        tried=$((tried + 1))
    done
    ((tried > 0)) || die "there is no fault '$1' in tests/faults.txt"
    echo "$((tried - missed)) of $tried faults were caught"
    ((missed == 0))
}
