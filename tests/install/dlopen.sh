#!/usr/bin/env bash
# dlopen.sh PROGRAM LIBRARY  Checks the table of <ipccache/dlopen.h>, and runs dlopen.c's program.
set -euo pipefail
export LC_ALL=C
top=$(dirname "$0")/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Lines of "N NAME", for each function of <ipccache.h> that release 1.N added.
awk -F '[ .;]+' '/^IPCCACHE_PRIVATE/ { exit } /^IPCCACHE_/ { minor = $2 } /^ +ipc/ { print minor, $2 }' \
    "$top/src/libipccache.map" | grep -v ' ipccache_vendor_' | sort >"$work/released"
sed -n 's/^ *X(\([0-9]*\), \([a-z_0-9]*\)).*/\1 \2/p' "$top/include/ipccache/dlopen.h" |
    sort >"$work/table"
diff "$work/released" "$work/table" ||
    { echo "FAILED: IPCCACHE_FUNCTIONS is not the version script's list (< missing, > extra)" && exit 1; }

sed -n 's/^0 \(.*\)/const char *\1(void) { return "1.0.0"; }/p' "$work/released" >"$work/old.c"
"${CC:-cc}" -shared -fPIC -Wl,-soname,libipccache.so.1 "$work/old.c" -o "$work/old.so"
cp "$2" "$work/libipccache.so.1"
LD_LIBRARY_PATH=$work "$1" || { echo "FAILED: a library that was moved is not found" && exit 1; }
if "$1"; then
    echo "skipped the rest: libipccache is installed here, so it cannot be missing" && exit 77
fi
IPCCACHE_DIR=$work/run "$1" "$2" "$work/libipccache.so.1" "$work/old.so"
