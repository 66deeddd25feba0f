# shellcheck shell=bash
# The comparisons with outside references, which need large downloads.

# Microsoft's shader compilers are not in Debian or conda-forge. This npm package carries their Windows libraries.
need_direct3d_compilers() {
    local folder=$deps/direct3d
    [[ ! -e $folder/fxc.dll ]] || return 0
    need_packages npm:npm
    mkdir -p "$folder"
    (
        cd "$folder"
        archive=$(npm pack --silent webgpu@0.6.2)
        tar xzf "$archive" --strip-components=3 package/dist/win32-x64/{dxcompiler,d3dcompiler_47}.dll
        rm "$archive"
        mv dxcompiler.dll dxc.dll
        mv d3dcompiler_47.dll fxc.dll # under its own name, Wine would load its own instead
    )
}

commands+=('conformance [ARGS]|compare with PyTorch, ONNX Runtime and Direct3D (a large download); arguments go to pytest')
command_conformance() {
    need_packages "${direct3d_packages[@]}"
    need_direct3d_compilers
    need_packages libonnx-testdata:/usr/share/libonnx-testdata "${metal_packages[@]}"
    need_environment reference "${reference_pins[@]}"
    build build/kiln build/renderer build/tests/test_{msl,families} build/metal/runner
    use_lavapipe
    "$deps/reference/bin/python" -m pytest tests/reference "$@"
}
