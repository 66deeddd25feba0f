# shellcheck shell=bash
# The tests under AddressSanitizer and UndefinedBehaviorSanitizer.

sanitizer_flags='-O1 -g1 -ftree-vectorize -fno-omit-frame-pointer'
sanitizer_flags+=' -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all'

# copy_sources NAME: makes build/NAME a copy of the sources that shares .deps and has a build/ of its own. Files keep
# their times, so its ./dev rebuilds only what has changed.
copy_sources() {
    local copy=build/$1 entry
    mkdir -p "$copy" "$deps"
    find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
    for entry in * .clang-*; do
        [[ $entry == build || $entry == trained || $entry == bench-results ]] || cp -a "$entry" "$copy"
    done
    ln -s "$deps" "$copy/.deps"
}

commands+=('sanitize [NAME]|run the tests under AddressSanitizer and UndefinedBehaviorSanitizer')
command_sanitize() {
    copy_sources sanitize
    # An exit code that no test expects of a program.
    export ASAN_OPTIONS=exitcode=70:allocator_may_return_null=1:malloc_context_size=6:quarantine_size_mb=32
    export UBSAN_OPTIONS=exitcode=70:print_stacktrace=1
    # lavapipe's compiler leaks, and what the driver holds would seem to once it was unloaded.
    echo leak:libLLVM >build/sanitize/leaks
    export LSAN_OPTIONS="suppressions='$root/build/sanitize/leaks':print_suppressions=0"
    export VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING=1
    export KILN_SEEDS=${KILN_SEEDS:-0:25} # simulating kernels is slow with the checks
    # The sanitizer calls dlopen() for the loader, so only the program's own old-style search path finds the layers.
    CFLAGS="$sanitizer_flags -Wl,--disable-new-dtags" build/sanitize/dev test "$@"
}
