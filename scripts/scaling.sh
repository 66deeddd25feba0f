# shellcheck shell=bash
# How time and memory grow with ten times the layers, and with ten times the pixels.

# scaling_model LAYERS CHANNELS: writes a residual network of this many 3x3 convolutions, and prints its path.
scaling_model() {
    local path=$scratch/network_$1_$2.json
    cat >"$path" <<END
{"version": 1, "weights": {"seed": 1}, "inputs": [{"name": "color", "channels": 3}],
 "code": "float step_by(image x, image change) { return read(x) + 0.1 * read(change); }",
 "blocks": {"residual": {"layers": [
   {"name": "first", "type": "conv", "channels": $2, "activation": "relu"},
   {"name": "second", "type": "conv", "channels": $2},
   {"name": "sum", "type": "channelwise", "function": "step_by", "arguments": ["input", "second"]}]}},
 "layers": [{"name": "head", "type": "conv", "channels": $2},
            {"name": "body", "type": "block", "block": "residual", "repeat": $(($1 / 2 - 1))},
            {"name": "tail", "type": "conv", "channels": 3}],
 "outputs": [{"name": "tail"}]}
END
    echo "$path"
}

# scaling_image WxH: writes a picture, and prints its path.
scaling_image() {
    build/kiln run models/bilinear.json "$scratch/seed.npy" --device cpu --display "$1" -o "$scratch/$1.png" &>/dev/null
    echo "$scratch/$1.png"
}

# scaling_row TITLE USUAL LARGE ARGS...: runs kiln twice, with each value in place of the argument {}.
scaling_row() {
    local arguments=("${@:4}") value
    for value in "$2" "$3"; do
        /usr/bin/time -f '%U %S %M' -o "$scratch/time" build/kiln "${arguments[@]/#\{\}/$value}" &>"$scratch/log" ||
            die "$(cat "$scratch/log")"
        cat "$scratch/time"
    done | xargs | awk -v title="$1" 'NF == 6 { first = $1 + $2; second = $4 + $5
        printf "| %s | %.2f s, %.2f s | %.1f | %d MiB, %d MiB | %.1f |\n", title, first, second,
            second / (first ? first : 0.01), $3 / 1024, $6 / 1024, $6 / $3 }'
}

commands+=('scaling|compare CPU time and peak memory at ten times the layers, and ten times the pixels')
command_scaling() {
    need_packages time:/usr/bin/time
    build build/kiln
    use_lavapipe
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    export MESA_SHADER_CACHE_DIR=$scratch/cache
    {
        printf '\x93NUMPY\x01\x00\x46\x00%-69s\n' "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 1, 1)}"
        printf '???????????>'
    } >"$scratch/seed.npy"
    local wide=("$(scaling_model 20 16)" "$(scaling_model 200 16)") out=(-o "$scratch/out.png")
    local narrow=("$(scaling_model 10 4)" "$(scaling_model 100 4)")
    local images=("$(scaling_image 960x540)" "$(scaling_image 3036x1708)")
    local lavapipe=(--device 0 --profile portable)
    printf '| Job | CPU time | Ratio | Peak memory | Ratio |\n|---|---|---|---|---|\n'
    scaling_row 'inspect, 20 and 200 layers' "${wide[@]}" inspect {}
    scaling_row 'compile, 20 and 200 layers' "${wide[@]}" compile {} -o "$scratch/compiled"
    scaling_row 'run on the CPU, 10 and 100 layers' "${narrow[@]}" run {} "${images[0]}" --device cpu "${out[@]}"
    scaling_row 'run on lavapipe, 10 and 100 layers' "${narrow[@]}" run {} "${images[0]}" "${lavapipe[@]}" "${out[@]}"
    scaling_row 'inspect, 0.5 and 5 megapixels' 960x540 3036x1708 inspect "${wide[0]}" --size {}
    scaling_row 'run on the CPU, 0.5 and 5 megapixels' "${images[@]}" run "${narrow[0]}" {} --device cpu "${out[@]}"
    scaling_row 'run on lavapipe, 0.5 and 5 megapixels' "${images[@]}" run "${narrow[0]}" {} "${lavapipe[@]}" "${out[@]}"
}
