# shellcheck shell=bash
# Writing the generated parts of the build, and calling ninja.

objects() {
    find "$@" -name '*.c' ! -name main.c ! -name 'test_*.c' | LC_ALL=C sort | sed 's|.*|build/&.o|' | xargs
}

# The edges that depend on which files exist. The rules and all other edges are in build.ninja.
# shellcheck disable=SC2016 # ninja's variables
source_edges() {
    local source runs stamps=() programs=() archives="build/libkiln_cli.a build/libkiln_internal.a build/libkiln_runtime.a"
    for source in $(find ir compiler backends runtime cli scripts tests -name '*.c' | LC_ALL=C sort); do
        echo "build build/$source.o: cc $source || generated"
        echo "build build/$source.tidy: tidy $source | build/$source.o .clang-tidy"
        stamps+=("build/$source.tidy")
    done
    for source in examples/*.c examples/renderer/*.c; do
        echo "build build/$source.o: cc $source || example_headers"
        echo '  extra_cflags = $example_flags'
        echo "build build/$source.tidy: tidy $source | build/$source.o .clang-tidy"
        echo '  extra_cflags = $example_flags'
        stamps+=("build/$source.tidy")
    done
    for source in tests/test_*.c; do
        runs=build/kiln
        ! grep -q build/renderer "$source" || runs+=" build/renderer"
        echo "build build/${source%.c}: link build/$source.o build/tests/libsupport.a build/metal/libmetal.a $archives || $runs"
        # A test that defines __wrap_NAME gets the calls of NAME.
        echo '  libraries = $test_libraries' "$(sed -n 's/^[a-z].*__wrap_\(\w*\)(.*{$/-Wl,--wrap=\1/p' "$source" | xargs)"
        programs+=("build/${source%.c}")
    done
    echo "build build/generated/pixel_library.inc: embed $(find models/lib -type f | LC_ALL=C sort | xargs)"
    echo "build build/generated/unity_templates.inc: embed $(find backends/unity -type f | LC_ALL=C sort | xargs)"
    echo "build build/libkiln_internal.a: archive $(objects ir compiler backends) build/generated/onnx.pb-c.c.o"
    echo "build build/libkiln_runtime.a: archive $(objects runtime)"
    echo "build build/libkiln_cli.a: archive $(objects cli)"
    echo "build build/tests/libsupport.a: archive $(objects tests)"
    echo "build build/renderer: link $(objects examples/renderer) build/examples/renderer/main.c.o" \
        build/examples/headless.c.o build/libkiln_runtime.a
    echo '  libraries = -lspng -lOpenEXRCore -lvulkan -lm'
    echo "build tests: phony ${programs[*]}"
    echo "build tidy: phony ${stamps[*]}"
}

configure() {
    need_packages "${build_packages[@]}"
    find_libraries
    cat >build/config.ninja <<END
cc = ${CC:-cc}
user_flags = ${CFLAGS:-}
include_flags = $include_flags
search_flags = $search_flags
link_flags = $link_flags
shader_libraries = $shader_libraries
glslang = $glslang
onnx_proto = $onnx_proto
END
    source_edges >build/sources.ninja
}

# build [TARGET...]: says nothing if all is up to date. Commands that run at once take turns here.
build() {
    mkdir -p build backends models/lib
    {
        flock 9
        configure
        [[ $(ninja -n "$@" 2>&1) == *'no work to do'* ]] || ninja "$@" >&2 || exit 2
    } 9>build/lock
}

commands+=('build|build the program, the libraries and the tests in build/')
command_build() {
    build "$@"
}
