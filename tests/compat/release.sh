#!/usr/bin/env bash
# release.sh DEPS JOBS TARGET  Builds a target of release 1.0 from git, and prints its build folder.
set -euo pipefail
cd "$(dirname "$0")/../.."
release=03494be
old=$PWD/build/release-$release

die() {
    echo "release: $*" >&2
    exit 1
}

git cat-file -e "$release^{commit}" ||
    die "commit $release is not here; get the project's history with git fetch --unshallow"
# CMake refuses a build folder that was made in a checkout at another path.
if ! grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$old/source" "$old/CMakeCache.txt"; then
    rm -rf "$old"
    mkdir -p "$old/source"
    git archive "$release" | tar -x -C "$old/source"
fi
{
    cmake -S "$old/source" -B "$old" -DCMAKE_BUILD_TYPE=RelWithDebInfo -DBUILD_TESTING=ON \
        -DIPCCACHE_DEPS="$1" && cmake --build "$old" --parallel "$2" --target "$3"
} >"$old/log" 2>&1 || die "building $release failed:"$'\n'"$(tail -n 40 "$old/log")"
echo "$old"
