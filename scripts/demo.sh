# shellcheck shell=bash
# The demo.

# show COMMAND...: prints a command and runs it.
show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

commands+=('demo|compile, inspect and verify the upscaler, and play it from the example host')
command_demo() {
    build build/kiln build/minimal_host
    use_gpu_or_lavapipe
    show build/kiln compile models/upscaler.json -o build/demo
    show build/kiln inspect models/upscaler.json
    show build/kiln verify build/demo --size 64x36 --display 128x72 --frames 4
    show build/minimal_host
}
