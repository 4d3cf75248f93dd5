#!/usr/bin/env bash
# Builds and runs the demo outside the checkout, in each way that a user can get the library.
#
#   consume.sh build FOLDER   install that build, and move the installed tree
#   consume.sh tarball FILE   unpack it
#   consume.sh prefix FOLDER  it is installed there already
#   consume.sh git            FetchContent from a git URL
#   consume.sh subdirectory   add_subdirectory
set -euo pipefail
here=$(dirname "$(realpath "$0")")
top=$(realpath "$here/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
set -E
export IPCCACHE_DIR=$work/run
cp -r "$here/consumer" "$here/header.c" "$top/examples/demo.c" "$work"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

with_cmake() {
    cmake -S "$work/consumer" -B "$work/build" -DDEMO="$work/demo.c" \
        -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
    cmake --build "$work/build" --parallel "$(nproc)"
    "$work/build/demo_shared"
    "$work/build/demo_static"
    [[ $(ldd "$work/build/demo_static") != *libipccache* ]] || fail "the static demo is not static"
    ! grep -e -Werror "$work/build/compile_commands.json" || fail "warnings are errors"
    ! grep -E '"command":.* -(W|fPI|fvis|fno-lto|m|D|std).*/demo\.c"' "$work/build/compile_commands.json" ||
        fail "libipccache's flags reached the program"
}

with_pkg_config() {
    local flags strict=(-pedantic-errors -Wall -Wextra -Wconversion -Werror) version
    read -ra flags <<<"$(pkg-config --cflags --libs ipccache) -Wl,-rpath,$1"
    version=$(pkg-config --modversion ipccache)
    "${CC:-cc}" -std=c99 "${strict[@]}" "$work/header.c" "${flags[@]}" -o "$work/c99"
    "${CXX:-c++}" -std=c++11 "${strict[@]}" -x c++ "$work/header.c" "${flags[@]}" -o "$work/c++11"
    [[ $("$work/c99") == "$version" && $("$work/c++11") == "$version" ]] ||
        fail "the header, the library and ipccache.pc do not all say $version"
    "${CC:-cc}" "$work/demo.c" "${flags[@]}" -ldl -o "$work/demo"
    "$work/demo"
}

from_prefix() {
    local prefix=$1 pc lib file
    pc=$(find "$prefix"/lib* -maxdepth 3 -name ipccache.pc -print -quit)
    [[ $pc ]] || fail "there is no ipccache.pc under $prefix"
    lib=${pc%/pkgconfig/*}
    for file in "$lib"/libipccache{.so,.so.1,.a,_preload.so}; do
        [[ -f $file ]] || fail "$file is missing"
    done
    (cd "$top/include" && find . -type f -print0 | xargs -0 -I{} cmp {} "$prefix/include/{}")
    if command -v lowdown >/dev/null; then
        for file in "$top"/docs/man/*.[1-8].md; do
            [[ -e $file ]] || continue
            file=$(basename "$file" .md)
            grep -q '^\.TH' "$prefix/share/man/man${file##*.}/$file" || fail "no man page $file"
            # Markdown can take a name's underscores for emphasis.
            grep -A3 '^\.SH' -m1 "$prefix/share/man/man${file##*.}/$file" | grep -qF "${file%.*}" ||
                fail "the man page $file has lost its name"
        done
    fi
    "$prefix/bin/ipccache" info
    [[ $("$prefix/bin/ipccache" run -- cat /proc/self/maps) == *" $lib/libipccache_preload.so"* ]] ||
        fail "ipccache run does not load the preload library beside it"
    PKG_CONFIG_PATH=$lib/pkgconfig with_pkg_config "$lib"
    with_cmake -DCMAKE_PREFIX_PATH="$prefix"
}

from_source() {
    "$here/snapshot.sh" "$work/source"
    with_cmake -DIPCCACHE_DEPS="$top/.deps" "$@"
    cmake --install "$work/build" --prefix "$work/parent"
    [[ ! -e $work/parent ]] || fail "libipccache added files to its parent's install"
}

case ${1-} in
build)
    cmake --install "$2" --prefix "$work/first"
    mv "$work/first" "$work/prefix"
    from_prefix "$(realpath "$work/prefix")"
    ;;
tarball)
    mkdir "$work/prefix"
    tar -C "$work/prefix" --strip-components 1 -xf "$2"
    from_prefix "$(realpath "$work/prefix")"
    ;;
prefix) from_prefix "$(realpath "$2")" ;;
git) from_source -DGIT_URL="file://$work/source" ;;
subdirectory) from_source -DSOURCE="$work/source" -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON ;;
*) fail "the ways are build, tarball, prefix, git and subdirectory" ;;
esac
