# shellcheck shell=bash
# Line coverage of the libraries under the test suite.

least_coverage=90

commands+=("coverage|run the tests with gcov, and fail if under $least_coverage% of a library's lines ran")
command_coverage() {
    local status=0 folder source
    copy_sources coverage
    cd build/coverage || exit
    find . -name '*.gcda' -delete
    CFLAGS='-Og --coverage' ./dev test || status=$?
    for folder in ir compiler backends runtime; do
        # Each file's own lines, beside it with their counts. gcov marks a line that never ran with #####.
        find "$folder" -name '*.c' | while read -r source; do
            gcov --stdout "build/$source.o" 2>/dev/null |
                awk -v own="Source:$source" '/^ *-: *0:Source:/ { keep = index($0, own) } keep' | tee "$source.gcov"
        done | awk -F: -v folder="$folder" -v least="$least_coverage" '
            $1 ~ /[0-9]/ { ran++ }
            $1 ~ /[0-9#]/ { all++ }
            END { printf "%-9s %5.1f%% of %d lines\n", folder, 100 * ran / all, all; exit 100 * ran < least * all }' ||
            status=1
    done
    echo "The lines that never ran: grep -rn '#####' build/coverage --include='*.gcov'"
    return "$status"
}
