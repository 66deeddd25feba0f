#!/usr/bin/env bash
# Tests one block of the manual, for tests/test_docs.c:  marks.sh FOLDER LANGUAGE MARK
#
# The line above each fenced block is a comment that readers do not see:
#
#     <!-- test: save blur.json && kiln inspect blur.json -->
#
# Its mark is a line of bash that uses the functions below. A mark with no block below it only prepares for later ones,
# and a block of the language `text` needs no mark. A page's blocks run in order, as in one terminal. Their folder is
# also the home folder, looks like the checkout, and has stand-ins for the reader's files: network.onnx (RGB, 2x),
# model.json, photo.png, photo.jpg and input.npy. stand_in.sh is `kiln` and `./dev` there.
set -euo pipefail

# Runs the block's commands. All must succeed.
run() {
    # shellcheck disable=SC2016 # for the inner shell
    bash -euo pipefail -c 'source "$1/block"; { export -p && printf "cd %q\n" "$PWD"; } >"$1/terminal"' \
        block "$own" 2>&1 | tee "$own/printed"
}

# save FILE: writes the block to a file.
save() {
    mkdir -p "$(dirname "$1")" && cp "$own/block" "$1"
}

without_numbers() {
    sed -E 's/-?[0-9]+([.,][0-9]+)*(e[-+]?[0-9]+)?|\binf\b/0/g; s/ +/ /g; s/^ | $//g'
}

# prints [COMMAND...]: the command, or else the latest `run`, printed each line of the block. Numbers and spacing may
# differ, and "..." stands for anything.
prints() {
    local line pattern
    (($# == 0)) || "$@" >"$own/printed" 2>&1 || true
    touch "$own/printed"
    while read -r line; do
        pattern=$(without_numbers <<<"$line" | sed 's/[][*^$\\]/\\&/g; s/\./\\./g; s/\\\.\\\.\\\./.*/g')
        [[ -z $line ]] || grep -qx -- "$pattern" <(without_numbers <"$own/printed") ||
            { cat "$own/printed" && echo "not printed: $line" && return 1; }
    done <"$own/block"
}

# fragment [HEADER [FLAG...]]: compiles the block as the body of a function, in C or C++. The header, in this folder,
# declares what the reader already has. The compiler's output is looked for in out/.
fragment() {
    local compiler=("${CC:-cc}" -x c -std=c11)
    [[ $language == c ]] || compiler=("${CXX:-c++}" -x c++ -std=c++17)
    {
        grep '^#include' "$own/block" || true
        (($# == 0)) || echo "#include \"tests/docs/$1\""
        echo 'int fragment(void) {' && grep -v '^#include' "$own/block" && echo 'return 0; }'
    } | "${compiler[@]}" -fsyntax-only -Wall -Wno-unused -Werror -Iout -I"$KILN_ROOT"/{,runtime,compiler} "${@:2}" -
}

# Likewise for C#, with the classes in out/ and the stand-ins for Unity.
unity_fragment() {
    cat >Fragment.cs <<END
using UnityEngine;
using UnityEngine.Rendering;
using UnityEngine.Rendering.RenderGraphModule;
static class Fragment {
    static void Run(Vector2Int maxRender, Vector2Int maxDisplay, Vector2Int render, Vector2Int display, Texture color,
                    TextureHandle albedoHandle, CommandBuffer commandBuffer, float exposure, bool cameraWasCut) {
$(<"$own/block")
    }
}
END
    mcs -langversion:7.2 -target:library '-define:ENABLE_UPSCALER_FRAMEWORK;UNITY_6000_6_OR_NEWER' \
        Fragment.cs out/*/unity/*.cs "$KILN_ROOT/tests/hlsl/UnityStandIns.cs"
}

# Makes a tiny capture/manifest.json with the example renderer.
capture() {
    [[ -e capture/manifest.json ]] || ./dev renderer capture --no-upscale
}

# skip REASON: reports the block as skipped.
skip() {
    echo "$*"
    exit 77
}

# slow && ...: for a block that needs PyTorch, another large download or many seconds. KILN_SLOW=1 runs it.
slow() {
    [[ -n ${KILN_SLOW:-} ]] || skip "it runs in ./dev conformance -k docs"
}

export KILN_ROOT=$PWD KILN_HOME=$HOME HOME=$1
own=$HOME/.test language=$2
cd
if [[ ! -e $own/terminal ]]; then
    cp -r "$KILN_ROOT"/{models,runtime,examples,tests/docs/model.json} .
    ln -s "$KILN_ROOT/tests/docs/stand_in.sh" dev
    mkdir "$own/bin"
    for name in kiln python; do ln -s "$KILN_ROOT/tests/docs/stand_in.sh" "$own/bin/$name"; done
    printf 'export PATH=%q\n' "$own/bin:$PATH" >"$own/terminal"
fi
# shellcheck source=/dev/null
source "$own/terminal"
[[ $3 != skip\ * ]] || skip "${3#skip }" # a reason is prose, not bash
eval "$3"
