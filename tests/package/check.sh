#!/usr/bin/env bash
# Installs Kiln in both ways and uses it as an engine's build would. `./dev check-package` runs this, with lavapipe
# chosen and the build's include flags as arguments.
# shellcheck disable=SC2317 # the loop at the end calls the checks by name
set -euo pipefail
shopt -s inherit_errexit
root=$PWD
include_flags=("$@")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset CPATH LD_LIBRARY_PATH
from_archive="$work/from the archive" from_clone=$work/from_clone
warnings=(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -Werror)

# lacks PATTERN: fails if a line of the input matches.
lacks() {
    ! grep -E "$1"
}

# runs_the_upscaler PROGRAM
runs_the_upscaler() {
    "$1" | tee /dev/stderr | grep -E '^middle pixel: 0\.(7[89]|8[0-2]) 0\.(3[89]|4[0-2]) 0\.(1[89]|2[0-2])$'
}

# use_installation PREFIX CMAKE_GENERATOR
use_installation() {
    ldd "$1/bin/kiln" "$1/lib/libkiln.so" | grep -F '=>' | grep -vF "$1/" | lacks '/\.deps/|not found|json|png|proto'
    "$1/bin/kiln" compile "$1/share/kiln/models/upscaler.json" -o out --profile portable
    "$1/bin/kiln" verify out --size 37x23 --display 74x46 --frames 2
    cp -R "$1/share/kiln/examples/cmake" example
    cmake -S example -B build -G "$2" -DCMAKE_PREFIX_PATH="$1"
    cmake --build build
    runs_the_upscaler build/upscale
}

the_archive_works() {
    tar -xf "$("$root/dev" package -o .)"
    mv kiln-*/ "$from_archive"
    use_installation "$from_archive" 'Unix Makefiles'
    local library link
    grep -ohE '\]\(\.\./[^)#]+' "$from_archive"/share/doc/kiln/docs/*.md | while read -r link; do
        ls -d "$from_archive/share/doc/kiln/docs/${link#??}"
    done
    for library in "$from_archive"/lib/kiln/{,vulkan/}lib*; do
        grep "^${library##*/}: " "$from_archive/share/doc/kiln/licences/README"
    done
    { grep -rlF -e "$root/" -e "$(realpath "$root/.deps")" "$from_archive"/{bin,lib} || true; } | lacks .
}

# With clang, for the comparison with gcc.
a_clone_installs() {
    mkdir origin
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" -c --null --ignore-failed-read -T - | tar -C origin -x
    git -C origin init
    git -C origin add .
    git -C origin -c user.name=Test -c user.email=test@example.invalid commit -qm 'The working tree'
    git clone "file://$PWD/origin" clone
    [[ ! -e $root/.deps ]] || ln -s "$root/.deps" clone/.deps
    CC=clang CFLAGS='-O0 -g0' clone/dev install --prefix "$from_clone"
    rm -rf origin clone
    use_installation "$from_clone" Ninja
}

the_ninja_example_works() {
    cp -R "$from_archive/share/kiln/examples/ninja/." .
    echo "kiln_prefix = $from_archive" >prefix.ninja
    ninja
    runs_the_upscaler build/upscale
    ninja | grep 'no work to do'
}

# set_weight NAME BYTE: gives the model a weight whose top byte is this.
set_weight() {
    printf '\0\0\0%b\0\0\0\0' "$2" >"my art/$1.bin"
}

# rebuilds WHAT...: builds, and compares the models and objects that were compiled.
rebuilds() {
    local log
    log=$(cmake --build build)
    [[ $(sed -nE 's|.*Compiling model ||p; s|.*Building.*/([a-z.]+)\.o.*|\1|p' <<<"$log" | sort | xargs) == "$*" ]]
    sleep 0.05 # past the granularity of file times
}

write_game() {
    local name
    local tools="Jo's \$tools"
    mkdir -p 'my art' "$tools"
    cp "$root/tests/package/CMakeLists.txt" .
    for name in first second; do
        echo '{"version": 1, "weights": "'"$name"'.bin", "inputs": [{"name": "in", "channels": 1}],
               "layers": [{"name": "out", "type": "conv", "channels": 1, "size": 1}], "outputs": [{"name": "out"}]}' \
            >"my art/$name.json"
        set_weight "$name" '\x3f'
    done
    printf '#include "first.h"\nuint32_t first(void) { return kiln_required_features(first_plans[0]); }\n' >first.c
    printf '#include "second.plans.h"\nconst kiln_plan *second() { return second_plans[0]; }\n' >second.cpp
    printf '#include "kiln.h"\nvoid *editor(void) { return kiln_compile(0); }\n' >editor.c
    # Stand-ins, which copy the source.
    cat >"$tools/dxc" <<'END'
#!/usr/bin/env bash
[[ ${*: -1} == --version ]] || cp "${@: -1}" "${@: -2:1}"
END
    chmod +x "$tools/dxc"
    cp "$tools/dxc" "$tools/xcrun"
    PATH=$PWD/$tools:$PATH
    vulkan=-isystem\ $from_clone/lib/kiln/vulkan/include
}

only_what_depends_on_the_weights_is_rebuilt() {
    local generator
    for generator in Ninja 'Unix Makefiles'; do
        rm -rf build
        write_game
        cmake -B build -G "$generator" -DCMAKE_PREFIX_PATH="$from_archive" -DCMAKE_C_FLAGS="$vulkan"
        rebuilds editor.c first first.c second second.cpp
        ls 'build/shaders out'/second/{portable,fp16}/{*.cso,kernels.metallib}
        rebuilds
        touch 'my art/first.bin'
        rebuilds first
        rebuilds
        set_weight first '\x3e'
        rebuilds first first.c
        set_weight second '\x3e'
        rebuilds second # its weights are external
        rm -r build/kiln/first
        rebuilds first first.c
        rebuilds
        mv 'my art/first.bin' 'my art/renamed.bin'
        sed -i s/first.bin/renamed.bin/ 'my art/first.json'
        rebuilds first
        [[ $generator != Ninja ]] || rebuilds # for Make, CMake 3.25 never forgets a file, and this one is missing
    done
}

plain_ninja_runs_the_shader_compilers() {
    write_game
    cat >build.ninja <<END
kiln_prefix = $from_archive
include \$kiln_prefix/share/kiln/kiln.ninja
build my$ out/first.kiln.json: kiln_model my$ art/first.json | \$kiln
  options = --target hlsl,msl --profile fp16
END
    ninja
    ls 'my out'/first/fp16/{*.cso,kernels.metallib}
    ninja | grep 'no work to do'
    sleep 0.05
    set_weight first '\x3e'
    ninja | grep 'kiln compile'
}

a_cross_build_compiles_the_runtime() {
    write_game
    cp -R "$from_archive" 'kiln [1]'
    cmake -B build -G Ninja -DKiln_DIR="$PWD/kiln [1]/lib/cmake/Kiln" -DCMAKE_C_FLAGS="$vulkan" -DCMAKE_SYSTEM_NAME=Windows \
        -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++ -DKILN_DXC=OFF
    cmake --build build
    ls build/libgame.dll
    find build -name '*.cso' | lacks .
}

compile_needs_no_vulkan_loader() {
    cp -R "$from_archive" kiln
    : >kiln/lib/kiln/vulkan/libvulkan.so.1 # a damaged one also hides the system's
    kiln/bin/kiln compile kiln/share/kiln/models/taa.json -o out --profile portable
    { kiln/bin/kiln verify out 2>&1 || true; } | grep 'error: there is no Vulkan loader'
}

# Between gcc -O2 and clang -O0, which also differ in the order in which they evaluate arguments.
output_is_the_same_from_any_compiler_and_folder() {
    local model same_options=(--target "glsl,hlsl,msl,unity,torch" --profile "portable,fp16,matrix-nvidia,matrix-apple")
    for model in upscaler taa hnet-fast; do
        "$from_archive/bin/kiln" compile "$from_archive/share/kiln/models/$model.json" -o gcc "${same_options[@]}" &
        (cd "$from_clone/share/kiln/models" &&
            TZ=Asia/Tokyo "$from_clone/bin/kiln" compile "$model.json" -o "$OLDPWD/clang" "${same_options[@]}")
        wait $!
    done
    diff -r gcc clang
    # The functions whose results differ between C libraries.
    nm -Du "$from_archive/lib/libkiln.so" |
        lacks ' (a?(sin|cos|tan)h?|sincos|atan2|exp(2|m1)?|log(2|10|1p)?|pow|cbrt|hypot|erfc?|s?rand(om)?)f?(@|$)'
}

a_cpp_host_in_a_turkish_locale_gets_the_same_output() {
    local flags model=$from_archive/share/kiln/models/upscaler.json
    flags=$(PKG_CONFIG_PATH=$from_archive/lib/pkgconfig pkg-config --cflags --libs kiln kiln-runtime kiln-vulkan)
    eval "c++ -std=c++11 ${warnings[*]} \"\$root/tests/package/host.cpp\" $flags -o host"
    localedef -i tr_TR -f ISO-8859-9 ./tr
    LOCPATH=$PWD LC_ALL=tr ./host "$model" library
    "$from_archive/bin/kiln" compile "$model" -o program --target spirv,glsl,hlsl,msl,unity,torch
    diff -r library program
}

the_libraries_are_small_and_keep_to_their_names() {
    local runtime=$from_archive/lib/libkiln_runtime.a header
    "$root/dev" build build/libkiln.a
    { nm -gj --defined-only "$runtime" "$root/build/libkiln.a" && nm -Dj --defined-only "$from_archive/lib/libkiln.so"; } >names
    grep -q '^kiln_compile$' names
    sed '/^kiln_/d; /:$/d' names | lacks .
    (($(size -t "$runtime" | awk 'END { print $4 }') < 100000))
    cc -shared -nodefaultlibs -Wl,-z,defs,--whole-archive "$runtime" -Wl,--no-whole-archive -lc -o runtime.so
    # As an engine that vendors the sources builds them, and each header alone.
    cp -R "$from_archive/share/kiln/runtime" vendored
    local vulkan=(-isystem "$from_archive/lib/kiln/vulkan/include" -DVK_NO_PROTOTYPES "${warnings[@]}")
    cc -std=c11 "${vulkan[@]}" -shared -fPIC -Wl,-z,defs vendored/*.c -o vendored.so
    for header in "$from_archive"/include/kiln/*.h; do
        echo "#include \"$header\"" >alone.c
        cc -std=c99 "${vulkan[@]}" -fsyntax-only alone.c
        clang++ -x c++ -std=c++11 "${vulkan[@]}" -fsyntax-only alone.c
    done
}

recording_does_not_allocate() {
    "$root/dev" record-time | grep 'no allocation'
}

the_sources_suit_other_compilers() {
    # The headers that come from the system, without its C library's.
    ln -s /usr/include/{cjson,protobuf-c,spng.h,jpeglib.h,jerror.h,jmorecfg.h} /usr/include/*/jconfig.h \
        /usr/include/{glslang,spirv,spirv-tools,vulkan,vk_video} .
    local flags=(-std=c11 -I. -Ibuild/generated -Ibuild/examples -Iexamples -Iruntime "${include_flags[@]}"
        -idirafter "$PWD" "${warnings[@]}" -Wvla -fsyntax-only) sources
    cd "$root"
    ./dev build example_headers
    mapfile -t sources < <(find ir compiler backends runtime cli examples -name '*.c' ! -path '*/build/*')
    printf '%s\n' "${sources[@]}" | xargs -P 2 -n 16 x86_64-w64-mingw32-gcc "${flags[@]}"
    clang "${flags[@]}" examples/*.c examples/renderer/*.c # the clone has built the rest
    # Compilers evaluate arguments in different orders, so at most one argument of a call may emit code.
    local emits='callExpr(callee(functionDecl(matchesName("^::(emit|map_|frame_|plan_|evaluate)"), hasParameter(0,
        unless(hasType(pointsTo(isConstQualified())))))))'
    emits="expr(anyOf($emits, hasDescendant($emits)))"
    local pair pairs=
    for pair in 01 02 03 04 12 13 14 23 24 34; do
        pairs+="${pairs:+, }callExpr(hasArgument(${pair:0:1}, $emits), hasArgument(${pair:1}, $emits))"
    done
    clang-query -c "match callExpr(anyOf($pairs))" \
        compiler/{import,import/pixel,lower,passes}/*.c ir/{emit*,layers}.c -- "${flags[@]}" >"$work/matches"
    lacks '"root" binds' <"$work/matches"
    grep -x '0 matches\.' "$work/matches"
    # -Wpedantic finds GNU's extensions. These are standard or POSIX, but MSVC lacks them.
    git ls-files 'ir/*.[ch]' 'compiler/*.[ch]' 'backends/*.[ch]' 'runtime/*.[ch]' 'cli/*.[ch]' ':!ir/system_posix.c' |
        xargs grep -Hn . | sed 's|//.*||' |
        lacks '\[static |\b(max_align_t|aligned_alloc|_Atomic|_Complex|ssize_t)\b|<(sys/.*|unistd|getopt|strings|dirent|pthread|dlfcn|threads|stdatomic|alloca)\.h>'
}

failed=0
for check in the_archive_works a_clone_installs the_ninja_example_works only_what_depends_on_the_weights_is_rebuilt \
    plain_ninja_runs_the_shader_compilers a_cross_build_compiles_the_runtime compile_needs_no_vulkan_loader \
    output_is_the_same_from_any_compiler_and_folder a_cpp_host_in_a_turkish_locale_gets_the_same_output \
    the_libraries_are_small_and_keep_to_their_names recording_does_not_allocate the_sources_suit_other_compilers; do
    mkdir "$work/$check"
    start=$SECONDS result=ok
    # In the background, since bash ignores `set -e` within a command whose status is tested.
    (cd "$work/$check" && set -x && $check) >"$work/log" 2>&1 &
    wait $! || { result=FAILED failed=1 && tail -n 30 "$work/log"; }
    printf '%-56s %-6s %3d s\n' "${check//_/ }" $result $((SECONDS - start))
done
exit $failed
