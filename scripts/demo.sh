# shellcheck shell=bash
# The demo.

# show COMMAND...: prints a command and runs it.
show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

# demo_run MODEL CAPTURE: writes the last frame as MODEL.png, and the scores as MODEL.txt.
demo_run() {
    show build/kiln run "models/$1.json" "build/demo/$2/manifest.json" -o "build/demo/$1.png" | tee "build/demo/$1.txt"
}

# demo_psnr MODEL: that of the last frame.
demo_psnr() {
    awk '$1 == "frame" { printf "%.1f dB", $3 }' "build/demo/$1.txt"
}

commands+=('demo|render a sequence, upscale it, verify the kernels and write build/demo/demo.png')
command_demo() {
    local out=build/demo scene=(--seed 101 --frames 16 --no-upscale) last=000015.exr
    build build/kiln build/renderer build/minimal_host build/sheet
    use_gpu_or_lavapipe
    show build/renderer $out/jittered "${scene[@]}"
    show build/renderer $out/steady "${scene[@]}" --jitter 0 --mip-offset 0 # as bilinear scaling and EASU are fed
    show build/kiln compile models/upscaler.json -o $out/kernels
    show build/kiln inspect models/upscaler.json
    show build/kiln verify $out/kernels $out/jittered/manifest.json --frames 4
    show build/minimal_host
    demo_run bilinear steady
    demo_run easu steady
    demo_run upscaler jittered
    # At a ratio of 1, bilinear scaling only turns linear light into sRGB.
    build/kiln run models/bilinear.json $out/jittered/lr_color/$last --linear --display 192x108 -o $out/input.png 2>&1
    build/kiln run models/bilinear.json $out/jittered/target/$last --linear --display 384x216 -o $out/target.png 2>&1
    build/sheet $out/demo.png 128 60 'KILN, 192x108 TO 384x216' $out/upscaler.png INPUT $out/input.png \
        "BILINEAR, $(demo_psnr bilinear)" $out/bilinear.png "EASU, $(demo_psnr easu)" $out/easu.png \
        "KILN, $(demo_psnr upscaler)" $out/upscaler.png TARGET $out/target.png
    printf '\nThe picture is %s\n' "$root/$out/demo.png"
}
