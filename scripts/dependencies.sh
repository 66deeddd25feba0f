# shellcheck shell=bash
# What Kiln needs, and getting it from Debian or conda-forge.

deps=$(realpath -m "$root/.deps")
onnx_proto=${ONNX_PROTO:-/usr/include/onnx/onnx.proto}

# Debian packages, as PACKAGE:EVIDENCE. The evidence that one is there is a program, a pkg-config name or a file.
build_packages=(gcc:"${CC:-cc}" g++:c++ binutils:ar libc6-dev:/usr/include/stdio.h ninja-build:ninja
    pkg-config:pkg-config protobuf-c-compiler:protoc-c libprotobuf-c-dev:libprotobuf-c libonnx-dev:"$onnx_proto"
    libcjson-dev:libcjson libspng-dev:spng libjpeg-dev:libjpeg libcmocka-dev:cmocka make:make)
metal_packages=(clang-19:clang++-19) # runs MSL on the CPU
direct3d_packages=(wine:wine wine64:/usr/lib/wine/wine64 xvfb:Xvfb libvulkan1:/usr/share/doc/libvulkan1 mono-mcs:mcs
    g++-mingw-w64-x86-64-win32:x86_64-w64-mingw32-g++)
package_check_packages=(git:git cmake:cmake clang:clang clang-tools:clang-query locales:/usr/share/i18n/locales/tr_TR
    g++-mingw-w64-x86-64-win32:x86_64-w64-mingw32-g++)
lint_packages=(git:git clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck)

# The conda-forge environments in .deps/.
env_pins=(glslang=16.6.0 spirv-tools=2026.2 spirv-headers=1.4.350.0 libvulkan-loader=1.4.341.0
    libvulkan-headers=1.4.341.0 vulkan-validation-layers=1.4.341.0 mesa-lavapipe=26.2.3 openexr=3.4.15)
lint_pins=(python=3.12.15 ruff=0.16.9 mypy=1.20.0 numpy=2.5.4)
reference_pins=(python=3.12.15 pytorch-cpu=2.10.0 onnx=1.21.0 onnxruntime=1.24.2 numpy=2.5.4 safetensors=0.8.0
    pillow=12.3.0 pytest=9.1.1 onnxscript=0.5.6 tqdm=4.70.1)
gpu_pins=(python=3.12.15 pytorch-gpu=2.10.0 numpy=2.5.4 safetensors=0.8.0 tqdm=4.70.1) # training with CUDA

need_packages() {
    local entry evidence missing=()
    for entry; do
        evidence=${entry#*:}
        if [[ $evidence == /* ]]; then
            [[ -e $evidence ]]
        else
            command -v "$evidence" || pkg-config --exists "$evidence"
        fi &>/dev/null || missing+=("${entry%%:*}")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        die "some packages are missing. On Debian or Ubuntu, run:
    sudo apt-get install ${missing[*]}"
    fi
    echo "dev: installing ${missing[*]}" >&2
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# need_environment NAME PIN...: makes .deps/NAME hold these versions.
need_environment() {
    local prefix=$deps/$1 pin action=install complete=true
    shift
    for pin; do
        compgen -G "$prefix/conda-meta/${pin/=/-}-*.json" >/dev/null || complete=false
    done
    ! $complete || return 0
    command -v micromamba >/dev/null || die "install micromamba (https://mamba.readthedocs.io) and run this again.
It is used to put these conda-forge packages in $prefix:
    $*${instead:-}"
    [[ -d $prefix/conda-meta ]] || action=create
    echo "dev: installing $* in $prefix" >&2
    micromamba "$action" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

system_is_new_enough() {
    local lavapipe=(/usr/share/vulkan/icd.d/lvp_icd*.json)
    ((${#lavapipe[@]})) && [[ -e /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json ]] &&
        command -v glslangValidator >/dev/null &&
        pkg-config --exists glslang SPIRV-Tools SPIRV-Headers 'vulkan >= 1.3.255' 'OpenEXR >= 3.1.7' &&
        "${CC:-cc}" -fsyntax-only -include glslang/build_info.h -x c - \
            <<<'_Static_assert(GLSLANG_VERSION_MAJOR >= 14, "");' 2>/dev/null # its pkg-config file has no version
}

# Chooses between the system's libraries and the pinned ones.
find_libraries() {
    if [[ ! -d $deps/env ]] && system_is_new_enough; then
        prefix=/usr
        glslang=glslangValidator
        include_flags=$(pkg-config --cflags OpenEXR | sed 's/-I/-isystem /g')
        search_flags=
        link_flags=
        # Distributions ship these as static C++ libraries.
        shader_libraries="-lglslang-default-resource-limits $(pkg-config --libs glslang SPIRV-Tools) -lstdc++"
        return
    fi
    instead="
Or install, from your distribution: glslang 14, the Vulkan loader and headers 1.3.255 and OpenEXR 3.1.7 or later,
SPIRV-Tools, SPIRV-Headers, Vulkan's validation layers and Mesa's lavapipe. On Debian 13 those are:
    glslang-dev glslang-tools libvulkan-dev libopenexr-dev spirv-tools spirv-headers
    vulkan-validationlayers mesa-vulkan-drivers" need_environment env "${env_pins[@]}"
    prefix=$deps/env
    # The driver's manifest holds an absolute path, which is wrong once the checkout has moved.
    grep -qF -e "$prefix/" -e '"../' "$prefix"/share/vulkan/icd.d/lvp_icd*.json ||
        sed -i 's|"/.*/lib/|"../../../lib/|' "$prefix"/share/vulkan/icd.d/lvp_icd*.json
    local quoted
    quoted=$(printf %q "$prefix" | sed 's/\$/$$/g')
    include_flags="-isystem $quoted/include -isystem $quoted/include/OpenEXR -isystem $quoted/include/Imath"
    glslang=$quoted/bin/glslang
    search_flags=-L$quoted/lib
    link_flags="$search_flags -Wl,-rpath,$quoted/lib"
    shader_libraries="-lglslang -lglslang-default-resource-limits -lSPIRV-Tools-shared -lSPIRV-Tools-opt"
}
