# shellcheck shell=bash
# Long runs of the fuzzers in tests/fuzz, and of the differential tester.

fuzz_targets=(model pixel onnx weights image schedule manifest plan)
fuzz_folder=$root/build/fuzz/build # has the fuzzer, and keeps the corpora, logs and findings between runs

# The tests of the readers write many small files, good and bad. In the copy, those that need outside files skip.
gather_seeds() {
    local kept=$fuzz_folder/kept file target
    rm -rf "$kept"
    mkdir -p "$kept" "${fuzz_targets[@]/#/$fuzz_folder/seeds/}"
    TMPDIR=$kept KILN_KEEP_FILES=1 ASAN_OPTIONS=detect_leaks=0 build/fuzz/dev test model model_reuse pixel \
        upscaler_description onnx onnx_errors onnx_fixed image >"$fuzz_folder/tests.log" 2>&1 ||
        die "a test that writes seeds failed; see $fuzz_folder/tests.log"
    while IFS= read -r -d '' file; do
        case ${file,,} in
        *.json) target=model ;;
        *.px) target=pixel ;;
        *.onnx) target=onnx ;;
        *.safetensors | *.bin) target=weights ;;
        *.npy | *.png | *.jpg | *.jpeg | *.exr) target=image ;;
        *) continue ;;
        esac
        cp "$file" "$fuzz_folder/seeds/$target/$(cksum <"$file" | tr ' ' -)"
    done < <(find "$kept" models/lib tests/hlsl -type f -size -16k -print0)
    rm -rf "$kept"
    # The short strings in the readers are their keywords.
    grep -rhoE '"[[:alnum:]_.<>=&|+-]{2,24}"' compiler/import cli/image*.c | sort -u >"$fuzz_folder/words"
}

build_fuzzer() {
    need_packages clang:clang libclang-rt-dev:/usr/share/doc/libclang-rt-dev
    copy_sources fuzz
    # The end of an empty list is NULL + 0, which only clang calls an overflow. Tracing comparisons is slow,
    # and the mutators know the numbers that matter.
    local -x CC=clang CFLAGS="$sanitizer_flags -fno-sanitize=pointer-overflow -fsanitize=fuzzer-no-link"
    CFLAGS+=" -fno-sanitize-coverage=trace-cmp"
    build/fuzz/dev build -f tests/fuzz/build.ninja build/fuzzer
    gather_seeds
}

# run_fuzzer TARGET SECONDS
run_fuzzer() {
    local target=$1 folder=$fuzz_folder log=$fuzz_folder/$1.log TIMEFORMAT='%R %U %S' length=-runs=0 verdict=ok
    (($2 == 0)) || length=-max_total_time=$2
    [[ ! -w /dev/shm ]] || local -x TMPDIR=/dev/shm # each input is written to a file
    mkdir -p "$folder/corpus/$target" "$folder/findings"
    { time ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=24:malloc_context_size=8:quarantine_size_mb=32 \
        "$folder/fuzzer" --target="$target" --seeds="$folder/seeds/$target" "$length" -max_len=16384 -timeout=60 \
        -entropic_scale_per_exec_time=1 -dict="$folder/words" -print_final_stats=1 \
        -artifact_prefix="$folder/findings/$target-" "$folder/corpus/$target" "$folder/seeds/$target"; } >"$log" 2>&1 ||
        verdict="FAILED: see $log"
    awk -v target="$target" -v verdict="$verdict" '/number_of_executed_units/ { runs = $2 } { split($0, times) }
        END { printf "%-12s %4d s, %4d s of CPU, %8d inputs  %s\n", target, times[1], times[2] + times[3], runs, verdict }' "$log"
    [[ $verdict == ok ]]
}

# run_differential SECONDS: from a random start, a hundred seeds at a time, which covers every language and profile.
run_differential() {
    local first=$((RANDOM * 10000)) count=0 end=$((SECONDS + $1)) log=$root/build/differential.log verdict=ok
    while [[ $verdict == ok ]] && ((count == 0 || SECONDS < end)); do
        KILN_SEEDS=$((first + count)):100 ./dev test differential >"$log" 2>&1 || verdict="FAILED: see $log"
        count=$((count + 100))
    done
    printf '%-12s KILN_SEEDS=%d:%d  %s\n' differential "$first" "$count" "$verdict"
    [[ $verdict == ok ]]
}

commands+=('fuzz [SECONDS [NAME]]|run each fuzzer and the differential tester for 600 s; 0 only replays the seeds')
command_fuzz() {
    local seconds=${1:-600} names=("${@:2}") name running=0 status=0
    [[ $seconds =~ ^(0|[1-9][0-9]*)$ ]] || die "'$seconds' is not a number of seconds"
    if ((${#names[@]} == 0)); then
        names=("${fuzz_targets[@]}")
        ((seconds == 0)) || names+=(differential)
    fi
    for name in "${names[@]}"; do
        [[ " ${fuzz_targets[*]} differential " == *" $name "* ]] ||
            die "there is no fuzzer '$name'; there are ${fuzz_targets[*]} and differential"
    done
    mkdir -p build
    [[ ${names[*]} == differential ]] || build_fuzzer
    for name in "${names[@]}"; do
        if ((running == ${JOBS:-$(nproc)})); then wait -n || status=1; else running=$((running + 1)); fi
        if [[ $name == differential ]]; then run_differential "$seconds"; else run_fuzzer "$name" "$seconds"; fi &
    done
    for ((; running > 0; running--)); do wait -n || status=1; done
    return $status
}
