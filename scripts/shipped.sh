# shellcheck shell=bash
# The recipes of the weights in models/, and their scores. Scenes 11 to 49 are trained on, 50 to 59 validate, and the
# test scenes are seen by neither.

test_seeds=(101 102 103)

# render_scenes PREFIX SEEDS OPTIONS...: makes the captures PREFIX-SEED that are not there yet.
render_scenes() {
    local seed
    for seed in $2; do
        [[ -f $1-$seed/manifest.json ]] ||
            "$root/build/renderer" "$1-$seed" --seed "$seed" --no-upscale "${@:3}" >&2
    done
}

# Each recipe renders into the current folder, and sets `options` for the trainer and `members` for the seeded model.

recipe_upscaler() {
    render_scenes train "$(echo {11..18} 37 38)"
    render_scenes train '19 20' --speed 0.3
    render_scenes train '21 22 29 30' --moving objects
    render_scenes train "$(echo {23..28})" --moving nothing --target-samples 64
    render_scenes train 31 --speed 3
    render_scenes train 32 --speed 0.08
    render_scenes train 33 --size 256x144
    render_scenes train 34 --size 256x144 --moving nothing --target-samples 64
    render_scenes train 35 --size 128x72
    render_scenes train 36 --size 128x72 --moving objects
    render_scenes validate 50
    render_scenes validate 51 --moving nothing --target-samples 64
    render_scenes validate 52 --moving objects
    members=', "changing_exposure": false' # it is steady in the captures, and converting takes time
    options=(--steps 1600 --rate 0.002 --crop 24 --batch 6 --sequence 16 --unroll 8 --history 0.25 --clips 840
        --save-every 1600)
}

recipe_hnet-fast() {
    local capture=(--frames 6 --speed 40 --size 96x54 --jitter 0) # it has no history, so frames may be far apart
    render_scenes train "$(echo {11..49})" "${capture[@]}"
    render_scenes validate 50 "${capture[@]}"
    options=(--steps 5000 --rate 0.003 --crop 24 --batch 8 --clips 1560 --save-every 1000)
}

recipe_denoiser() {
    local capture=(--path-trace --jitter 0) # a target's noise is independent of the input's, so it averages out
    render_scenes train "$(echo {11..18})" "${capture[@]}" --frames 8 --target-samples 32
    render_scenes train "$(echo {19..30})" "${capture[@]}" --frames 16 --moving nothing --target-samples 128
    render_scenes validate 50 "${capture[@]}" --frames 8 --target-samples 64
    options=(--steps 2400 --rate 0.001 --crop 32 --unroll 2 --clips 640 --save-every 600)
}

commands+=('retrain NAME|train upscaler, hnet-fast or denoiser from a seed, as the shipped one was, in build/retrain')
command_retrain() {
    local options members=''
    declare -F "recipe_${1:-}" >/dev/null || die 'retrain takes upscaler, hnet-fast or denoiser'
    build build/renderer
    use_gpu_or_lavapipe
    mkdir -p "build/retrain/$1"
    cd "build/retrain/$1" || exit
    "recipe_$1"
    echo "{\"base\": \"../../../models/$1.json\", \"weights\": {\"seed\": 1}$members}" >"$1.json"
    "$root/dev" train "$1.json" train-* --validate validate-* -o "$PWD/trained" --reload 100000 "${options[@]}" "${@:2}"
}

# score PREFIX MODEL [PROFILE]: a row with the PSNR, SSIM and flicker of each test scene, and their means.
score() {
    local seed profile=${3:-portable} label
    printf -v label '%-18s %-10s %-8s' "$1" "$2" "$profile"
    for seed in "${test_seeds[@]}"; do
        "$root/build/kiln" run "$root/models/$2.json" "$1-$seed/manifest.json" --profile "$profile" --json |
            sed -n 's/^  "mse".*"psnr": \(.*\), "ssim": \(.*\), "flicker": \(.*\),$/\1 \2 \3/p'
    done | awk -v row="$label" -v cell=' | %6.3f %.3f %5.2f' '
        { row = row sprintf(cell, $1, $2, $3); psnr += $1; ssim += $2; flicker += $3 }
        END { print row sprintf(cell, psnr / NR, ssim / NR, flicker / NR) }'
}

# The spatial filters are scored on frames without jitter or extra mip bias, which suit them best.
score_upscaler() {
    local moving seed
    for moving in nothing both objects; do
        render_scenes "$moving" "${test_seeds[*]}" --moving "$moving" --target-samples 32
        render_scenes "$moving-steady" "${test_seeds[*]}" --moving "$moving" --target-samples 1 \
            --jitter 0 --mip-offset 0
        for seed in "${test_seeds[@]}"; do cp "$moving-$seed"/target/* "$moving-steady-$seed/target"; done
        score "$moving-steady" bilinear
        score "$moving-steady" easu
        score "$moving" taa
        score "$moving" upscaler
        score "$moving" upscaler fp16
    done
}

score_hnet-fast() {
    render_scenes quarter "${test_seeds[*]}" --frames 8 --speed 20 --size 96x54 --jitter 0 --target-samples 32
    render_scenes quarter-steady "${test_seeds[*]}" --frames 8 --speed 20 --size 96x54 --jitter 0 --target-samples 32 \
        --mip-offset 0
    score quarter-steady bilinear
    score quarter hnet-fast
    score quarter hnet-fast fp16
}

score_denoiser() {
    local prefix
    render_scenes paths-nothing "${test_seeds[*]}" --path-trace --jitter 0 --moving nothing
    render_scenes paths-both "${test_seeds[*]}" --path-trace --jitter 0 --frames 12 --target-samples 128
    for prefix in paths-nothing paths-both; do
        score "$prefix" bilinear
        score "$prefix" denoiser
        score "$prefix" denoiser fp16
    done
}

commands+=('scores NAME [SEED]|score upscaler, hnet-fast or denoiser and its baselines, on the test scenes or others')
command_scores() {
    declare -F "score_${1:-}" >/dev/null || die 'scores takes upscaler, hnet-fast or denoiser'
    (($# == 1)) || test_seeds=("${@:2}")
    build build/kiln build/renderer
    use_gpu_or_lavapipe
    mkdir -p build/scores
    cd build/scores || exit
    echo "PSNR, SSIM and flicker on scenes ${test_seeds[*]}, then their means"
    "score_$1"
}
