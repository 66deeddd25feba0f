# shellcheck shell=bash
# The formatters and linters.

# check PATTERN... -- COMMAND...: runs a linter on the project's files that match, and notes a failure in `status`.
check() {
    local patterns=() files=() file
    while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
    shift
    while IFS= read -r -d '' file; do
        [[ ! -e $file ]] || files+=("$file")
    done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
    ((${#files[@]} == 0)) || "$@" "${files[@]}" || status=1
}

# check_includes FOLDER ALLOWED: the folder includes no file of the project but those whose paths match the pattern.
check_includes() {
    local found
    found=$(grep -rnE --include='*.[ch]' --include='*.[ch]pp' \
        '^# *include *["<](\.\.|ir|backends|compiler|runtime|cli|examples|scripts|tests)/' "$1" |
        grep -vE "include *[\"<]($2)") || return 0
    printf '%s\n' "$found" "lint: $1/ may not depend on that: see docs/architecture.md" >&2
    status=1
}

check_layers() {
    local plan='runtime/kiln_plan\.h'
    check_includes ir ir/
    check_includes backends "ir/|backends/|$plan"
    check_includes compiler "ir/|backends/|compiler/|$plan"
    check_includes cli 'ir/|backends/|compiler/|runtime/|cli/'
    # These are copied into engines, where no path from this tree's root holds.
    check_includes runtime '$'
    check_includes examples '$'
}

commands+=('lint|check the format and lint all C, Python and shell')
command_lint() {
    local status=0 tools=$deps/lint/bin
    need_packages "${lint_packages[@]}"
    need_environment lint "${lint_pins[@]}"
    check_layers
    check '*.c' '*.h' '*.cpp' '*.hpp' -- clang-format --dry-run --Werror
    (build -k 0 -j "$(nproc)" tidy) || status=1
    check '*.py' -- "$tools/ruff" check --quiet
    check '*.py' -- "$tools/ruff" format --quiet --diff
    check '*.py' ':!tests/reference/' -- "$tools/python" -m mypy
    check .ci/run tests/benchmarks/run '*.sh' ':!scripts/' -- shellcheck
    # As one text, since these files share their variables.
    cat dev scripts/*.sh | shellcheck - || status=1
    ((status != 0)) || echo "lint: clean"
    return $status
}
