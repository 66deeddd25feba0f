# shellcheck shell=bash
# Running what was built, on a GPU or on lavapipe.

# use_vulkan VARIABLE: names lavapipe in one of the loader's variables, unless the caller has chosen the drivers.
use_vulkan() {
    local manifests=("$prefix"/share/vulkan/icd.d/lvp_icd*.json)
    [[ -n ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-} ]] || export "$1=${manifests[0]}"
    export VK_ADD_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d${VK_ADD_LAYER_PATH:+:$VK_ADD_LAYER_PATH}
    # lavapipe is slow to compile long kernels, and quick to load them.
    export MESA_SHADER_CACHE_DIR=${MESA_SHADER_CACHE_DIR:-$deps/shader-cache}
}

use_lavapipe() {
    use_vulkan VK_DRIVER_FILES
}

use_gpu_or_lavapipe() {
    local gpus=(/dev/dri/renderD* /dev/nvidia[0-9]* /dev/dx[g])
    if ((${#gpus[@]})); then use_vulkan VK_ADD_DRIVER_FILES; else use_lavapipe; fi
}

# run_built TARGET PROGRAM ARGS...: builds the one, and becomes the other in the caller's folder.
run_built() {
    build "$1"
    use_gpu_or_lavapipe
    cd "$caller" || exit
    exec "$root/$2" "${@:3}"
}

commands+=('kiln ARGS|run build/kiln, on lavapipe if there is no GPU')
command_kiln() {
    run_built build/kiln build/kiln "$@"
}

commands+=('renderer ARGS|run the example renderer, to make a capture')
command_renderer() {
    run_built build/renderer build/renderer "$@"
}

commands+=('record-time [MODEL]|the CPU time of recording a frame of the upscaler, or of MODEL')
command_record-time() {
    run_built build/record_time build/record_time "${1:-$root/models/upscaler.json}"
}

commands+=('bench [ARGS]|time a list of models, default and tuned, beside the CUDA peers; see --help')
command_bench() {
    run_built build/kiln tests/benchmarks/run "$@"
}
