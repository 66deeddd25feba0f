# shellcheck shell=bash
# How time and memory grow with ten times the layers, and with ten times the pixels.

# scaling_model LAYERS CHANNELS: writes a residual network with this many 3x3 convolutions between its first and last,
# and prints its path. Rounding errors fade along it, so that a deep one gets the same precision as a shallow one.
scaling_model() {
    local path=$scratch/network_$1_$2.json
    cat >"$path" <<END
{"version": 1, "weights": {"seed": 1}, "inputs": [{"name": "color", "channels": 3}],
 "code": "float step_by(image x, image change) { return 0.8 * read(x) + 0.1 * read(change); }",
 "blocks": {"residual": {"layers": [
   {"name": "first", "type": "conv", "channels": $2, "activation": "relu"},
   {"name": "second", "type": "conv", "channels": $2},
   {"name": "sum", "type": "channelwise", "function": "step_by", "arguments": ["input", "second"]}]}},
 "layers": [{"name": "head", "type": "conv", "channels": $2},
            {"name": "body", "type": "block", "block": "residual", "repeat": $(($1 / 2))},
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

# scaling_cost ARGS...: prints kiln's CPU time in milliseconds and its peak memory in KiB. Other work on the machine only
# adds time, so this is the least of three runs, or of one if that takes over five seconds.
scaling_cost() {
    local TIMEFORMAT='%3U %3S' LC_ALL=C run least=0 user system ms
    for ((run = 0; run < 3 && least <= 5000; run++)); do
        rm -rf "$scratch/out.png" "$scratch/compiled" # kiln does not write a file that would stay the same
        { time /usr/bin/time -f %M -o "$scratch/memory" build/kiln "$@" &>"$scratch/log"; } 2>"$scratch/time" ||
            die "$(cat "$scratch/log")"
        read -r user system <"$scratch/time"
        ms=$((10#${user/./} + 10#${system/./}))
        if ((run == 0 || ms < least)); then least=$ms; fi
    done
    echo "$least $(cat "$scratch/memory")"
}

# scaling_row TITLE USUAL LARGE ARGS...: measures kiln with each of the two values in place of the argument {}.
scaling_row() {
    [[ $1 =~ $wanted_rows ]] || return 0
    local arguments=("${@:4}") usual large
    usual=$(scaling_cost "${arguments[@]/#\{\}/$2}")
    large=$(scaling_cost "${arguments[@]/#\{\}/$3}")
    awk -v title="$1" '{ printf "| %s | %.2f s, %.2f s | %.1f | %d MiB, %d MiB | %.1f |\n",
        title, $1 / 1000, $3 / 1000, $3 / $1, $2 / 1024, $4 / 1024, $4 / $2 }' <<<"$usual $large"
}

commands+=('scaling [ROWS]|compare CPU time and peak memory at ten times the layers and pixels; ROWS is a regex')
command_scaling() {
    local wanted_rows=${1:-.}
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
    # The driver's compiling counts towards the cost of layers. For pixels, the first run fills its cache.
    MESA_SHADER_CACHE_DISABLE=true scaling_row 'run on lavapipe, 10 and 100 layers' "${narrow[@]}" \
        run {} "${images[0]}" "${lavapipe[@]}" "${out[@]}"
    scaling_row 'inspect, 0.5 and 5 megapixels' 960x540 3036x1708 inspect "${wide[0]}" --size {}
    scaling_row 'run on the CPU, 0.5 and 5 megapixels' "${images[@]}" run "${narrow[0]}" {} --device cpu "${out[@]}"
    scaling_row 'run on lavapipe, 0.5 and 5 megapixels' "${images[@]}" run "${narrow[0]}" {} "${lavapipe[@]}" "${out[@]}"
}
