# shellcheck shell=bash
# Installing and packaging. Nothing that is installed names the folder that it is in, so that folder can move.

# Every Linux has these, and a graphics driver may need newer ones than Kiln was built with.
system_libraries='^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so'

kiln_version() {
    sed -n 's/^#define KILN_VERSION "\(.*\)"$/\1/p' compiler/kiln.h
}

# conda_field RECORD KEY
conda_field() {
    sed -n "s/^ *\"$2\": \"\(.*\)\",\?\$/\1/p" "$1" | head -n 1
}

# add_conda_notice FILE LICENCES: copies the licence of the package that has the file, and prints its origin.
add_conda_notice() {
    local record name url
    record=$(grep -lF "\"${1#"$prefix"/}\"" "$prefix"/conda-meta/*.json) || die "no package in $prefix has $1"
    name=$(conda_field "$record" name)
    if [[ ! -d $(conda_field "$record" extracted_package_dir) ]]; then # the licences are only in micromamba's cache
        url=$(conda_field "$record" url)
        micromamba create --quiet --yes --prefix "$scratch/$name" "$url" >&2
        record=$scratch/$name/conda-meta/${record##*/}
    fi
    cp -RT "$(conda_field "$record" extracted_package_dir)/info/licenses" "$2/$name"
    echo "$name $(conda_field "$record" version), from conda-forge"
}

# add_debian_notice FILE LICENCES: likewise.
add_debian_notice() {
    local name common
    name=$(dpkg-query --search "$1" 2>/dev/null || dpkg-query --search "${1#/usr}") ||
        die "cannot find the licence of $1, which is in no Debian package"
    name=${name%%:*}
    install -Dm644 "/usr/share/doc/$name/copyright" "$2/$name/copyright"
    for common in /usr/share/common-licenses/*; do
        ! grep -qwF "$common" "$2/$name/copyright" || cp "$common" "$2/$name"
    done
    echo "$name $(dpkg-query --show --showformat '${Version}\n' "$name" | head -n 1), from Debian"
}

# add_notice FILE STAGE
add_notice() {
    local file licences=$2/share/doc/kiln/licences origin
    file=$(realpath "$1")
    mkdir -p "$licences"
    if [[ $file == "$deps"/* ]]; then
        origin=$(add_conda_notice "$file" "$licences")
    else
        origin=$(add_debian_notice "$file" "$licences")
    fi
    echo "${1##*/}: $origin" >>"$licences/README"
}

add_libraries() {
    local stage=$1 name file loader=$prefix/lib/libvulkan.so.1 vulkan=$1/lib/kiln/vulkan
    [[ $prefix != /usr ]] || loader=$(pkg-config --variable libdir vulkan)/libvulkan.so.1
    ldd build/kiln | sed -n 's/^\t\(.*\) => \(.*\) (0x.*/\1 \2/p' | grep -Ev "$system_libraries" | LC_ALL=C sort \
        >"$scratch/libraries"
    while read -r name file; do
        install -Dm644 "$file" "$stage/lib/kiln/$name"
        add_notice "$file" "$stage"
    done <"$scratch/libraries"
    install -Dm644 -t "$vulkan" "$loader"
    # conda-forge's loader looks for drivers and layers in its own environment, which may be anyone's folder on another
    # machine. Slashes in place of that folder's name leave /etc.
    perl -0pi -e 's{^/.+(?=/etc\0)}{"/" x length $&}e' "$vulkan/libvulkan.so.1"
    install -Dm644 -t "$vulkan/include/vulkan" "$prefix"/include/vulkan/{vulkan*,vk_platform}.h
    cp -R "$prefix/include/vk_video" "$vulkan/include"
    add_notice "$loader" "$stage"
    add_notice "$prefix/include/vulkan/vulkan_core.h" "$stage"
    add_notice "$onnx_proto" "$stage" # the ONNX reader is generated from it
}

# copy_tree FOLDER DESTINATION [TESTS OF FIND]
copy_tree() {
    mkdir -p "$2"
    (cd "$1" && find . -type f ! -path '*/__pycache__/*' "${@:3}" -exec cp --parents -t "$2" {} +)
}

# add_manual FOLDER: links to sources lead to the installed copies, and become plain text where there is none.
add_manual() {
    copy_tree docs "$1/docs"
    cp README.md CHANGELOG.md LICENSE "$1"
    sed -Ei 's#\]\(((\.\./)?)compiler/kiln\.h#](\1../../../include/kiln/kiln.h#g
        s#\[([^][]*)\]\((\.\./)?((ir|compiler|backends|cli|tests|scripts)/|examples/renderer|models/train)[^)]*\)#\1#g
        s#\]\(((\.\./)?)(examples|models|runtime)/#](\1../../kiln/\3/#g' "$1"/*.md "$1"/docs/*.md
}

# stage_installation: makes $scratch, which goes when the shell does, and puts all that is installed in $stage there.
stage_installation() {
    shopt -s inherit_errexit
    build build/kiln build/install/{kiln,libkiln.so.0} build/libkiln_runtime.a
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    stage=$scratch/kiln-$(kiln_version)-linux-$(uname -m)
    local template file
    install -Ds -t "$stage/bin" build/install/kiln
    install -Dsm644 -t "$stage/lib" build/install/libkiln.so.0
    ln -s libkiln.so.0 "$stage/lib/libkiln.so"
    objcopy --strip-debug --enable-deterministic-archives build/libkiln_runtime.a "$stage/lib/libkiln_runtime.a"
    install -Dm644 -t "$stage/include/kiln" compiler/kiln.h runtime/*.h
    rm "$stage/include/kiln/kiln_internal.h"
    install -Dm644 -t "$stage/lib/cmake/Kiln" packaging/*.cmake
    for template in packaging/*.in; do
        file=$(basename "$template" .in)
        [[ $file == *.pc ]] && file=pkgconfig/$file || file=cmake/Kiln/$file
        sed "s/@VERSION@/$(kiln_version)/" "$template" | install -Dm644 /dev/stdin "$stage/lib/$file"
    done
    install -Dm644 -t "$stage/share/kiln" packaging/kiln.ninja
    copy_tree models "$stage/share/kiln/models" ! -path './train/*'
    copy_tree runtime "$stage/share/kiln/runtime"
    cp LICENSE "$stage/share/kiln/runtime"
    copy_tree examples "$stage/share/kiln/examples" ! -path './renderer/*' ! -path '*/build/*' ! -name prefix.ninja
    add_manual "$stage/share/doc/kiln"
    add_libraries "$stage"
    chmod -R u+w,go=rX "$stage"
}

# The argument as seen from the caller's folder.
from_caller() {
    (cd "$caller" && realpath -ms -- "$1")
}

commands+=('install --prefix DIR|install the program, the libraries and the models in DIR')
command_install() {
    [[ $# != 1 || $1 != --prefix=* ]] || set -- --prefix "${1#*=}"
    [[ $# == 2 && $1 == --prefix && -n $2 ]] || die 'usage: ./dev install --prefix DIR'
    local destination
    destination=$(from_caller "${2/#\~\//$HOME/}")
    stage_installation
    { mkdir -p "$destination" && tar -C "$stage" -c bin include lib share |
        tar -C "$destination" -x --touch --no-same-owner --no-overwrite-dir --keep-directory-symlink; } ||
        die "cannot install in $destination"
    echo "installed $destination/bin/kiln"
}

commands+=('package [-o DIR]|write all that as a relocatable archive, in build/ or DIR')
command_package() {
    [[ $# == 0 || ($# == 2 && $1 == -o && -n $2) ]] || die 'usage: ./dev package [-o DIR]'
    local folder=$root/build archive
    (($# == 0)) || folder=$(from_caller "$2")
    stage_installation
    archive=$folder/${stage##*/}.tar.gz
    mkdir -p "$folder" || die "cannot write $archive"
    # The date is the commit's, so that a new release looks newer than what a build made with the last.
    if ! tar -C "$scratch" -c --sort=name --owner=0 --group=0 --numeric-owner \
        --mtime="@${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}" "${stage##*/}" |
        gzip -n >"$archive.tmp"; then
        rm -f "$archive.tmp"
        die "cannot write $archive"
    fi
    mv "$archive.tmp" "$archive"
    echo "$archive"
}

commands+=('check-package|install from the archive and from a clone, and build against both')
command_check-package() {
    need_packages "${package_check_packages[@]}"
    build build/kiln
    use_lavapipe
    eval "exec tests/package/check.sh ${include_flags//\$\$/\$}" # the flags are quoted for ninja and a shell
}
