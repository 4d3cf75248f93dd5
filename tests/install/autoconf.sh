#!/usr/bin/env bash
# autoconf.sh BUILD  Installs that build, and runs autoconf and configure on the installed macro.
set -Eeuo pipefail
here=$(dirname "$(realpath "$0")")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR
export IPCCACHE_DIR=$work/run LC_ALL=C
unset CPPFLAGS LIBS LD_LIBRARY_PATH PKG_CONFIG_PATH

prefix=$work/prefix
cmake --install "$1" --prefix "$prefix" >/dev/null
lib=$(dirname "$(find "$prefix" -name libipccache.so.1)")

# project MINIMUM MODE [plain]  Makes a project with its configure script, and goes there.
project() {
    cd "$(mktemp -d -p "$work")"
    cp "$here"/autotools/* .
    sed -i "s/MINIMUM/$1/; s/MODE/$2/" configure.ac
    if [[ ${3-} == plain ]]; then
        sed -i '/^AM_/d' configure.ac
        cp "$prefix/share/aclocal/ipccache.m4" aclocal.m4
        autoconf -Wall -Werror
    else
        rm Makefile.in
        ACLOCAL_PATH=$prefix/share/aclocal autoreconf --install -Wall -Werror
    fi
}

# says STATUS TEXT COMMAND...  The command ends with that status, and prints the text.
says() {
    local status=0
    "${@:3}" >"$work/output" 2>&1 || status=$?
    [[ $status == "$1" ]] && grep -qF -- "$2" "$work/output" && return
    cat "$work/output" >&2
    echo "FAILED: '${*:3}' gave $status; expected $1 and '$2'" >&2
    exit 1
}

# What configure learns about the compiler is kept from run to run, which halves the time.
configure() {
    ./configure --cache-file="$work/cache" "$@"
}

builds_nothing() {
    rm -f program ./*.o
    make -s
    [[ ! -e program ]]
}

# runs TEXT  Builds the program, which prints the text.
runs() {
    rm -f program ./*.o
    make -s
    says 0 "$1" ./program
}

# Stand-ins for release 1.0: its headers, and today's headers with its library.
mkdir -p "$work"/old_{header,library}/{include,lib}
echo 'int ipccache_trim(void);' | tee "$work/old_header/include/ipccache.h" >"$work/old.c"
grep '^#define IPCCACHE_VERSION' "$prefix/include/ipccache.h" |
    sed 's/\(MINOR\|PATCH\) .*/\1 0/' >>"$work/old_header/include/ipccache.h"
echo 'int ipccache_trim(void) { return 0; }' >>"$work/old.c"
"${CC:-cc}" -shared -fPIC "$work/old.c" -o "$work/old_header/lib/libipccache.so.1"
ln -s libipccache.so.1 "$work/old_header/lib/libipccache.so"
cp -a "$work/old_header/lib" "$prefix/include" "$work/old_library"
mkdir "$work/headers"
cp -a "$prefix/include" "$work/headers"

project 1.1 link
says 0 "--with-ipccache[=DIR]" ./configure --help
says 0 "verdict: found" configure --with-ipccache="$prefix"
grep -qF "left over: ''" "$work/output"
runs "linked: success"
PKG_CONFIG_PATH=$lib/pkgconfig says 0 "verdict: found" configure
LD_LIBRARY_PATH=$lib runs "linked: success"
PKG_CONFIG_PATH=$lib/pkgconfig says 0 "verdict: absent" configure --without-ipccache
builds_nothing
CPATH=$work/old_header/include PKG_CONFIG=false says 0 "no: its headers are too old" configure
grep -qF "verdict: absent" "$work/output"
builds_nothing
CPATH=$work/old_header/include PKG_CONFIG=false says 1 "too old" configure --with-ipccache
says 1 "the library is missing or too old" configure --with-ipccache="$work/old_library"
says 1 "there is no libipccache.so.1 under" configure --with-ipccache="$work/headers"
says 1 "there is no $work/nowhere/include/ipccache.h" configure --with-ipccache="$work/nowhere"

project 1.1 dlopen plain
says 0 "verdict: found" configure --with-ipccache="$prefix"
runs "loaded: success"
[[ $(ldd program) != *libipccache* ]]
says 0 "verdict: found" configure --with-ipccache="$work/headers"
LD_LIBRARY_PATH=$lib runs "loaded: success"
says 1 "its headers are too old" configure --with-ipccache="$work/old_header"

project "" "" plain
says 0 "verdict: found" configure --with-ipccache="$work/old_header"
project 1.99.1 link plain
says 1 "needs libipccache 1.99.1 or later" configure --with-ipccache="$prefix"
# Without --force, autoconf overlooks a change made in the second of its last run.
echo 'AC_INIT IPCCACHE_CHECK([1.1], [static])' >configure.ac
says 1 "the mode must be link or dlopen" autoconf --force
echo 'AC_INIT IPCCACHE_CHECK([new])' >configure.ac
says 1 "the version must be" autoconf --force
