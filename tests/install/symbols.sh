#!/usr/bin/env bash
# symbols.sh SHARED STATIC  The libraries show a program their API and ask only libc of it.
set -euo pipefail
export LC_ALL=C
top=$(dirname "$0")/../..
shared=$1 static=$2
status=0

fail() {
    echo "FAILED: $*" >&2
    status=1
}

# same WHAT EXPECTED ACTUAL
same() {
    diff <(sort -u <<<"$2") <(sort -u <<<"$3") >&2 || fail "$1 (< missing, > extra)"
}

listed=$(sed -n 's/^ *\([A-Za-z_0-9]*\);.*/\1/p' "$top/src/libipccache.map")
released=$(sed -n '/^IPCCACHE_[0-9]/,/^}/s/^ *\([A-Za-z_0-9]*\);.*/\1/p' "$top/src/libipccache.map")
declared=$(find "$top/include" -name '*.h' -exec cat {} + |
    grep -zoP '(?m)^IPCCACHE_API\s[^(;]*?\K\w+(?=\()' | tr '\0' '\n')
exported=$("${NM:-nm}" -D --defined-only "$shared" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }')
archived=$("${NM:-nm}" -g --defined-only "$static" | awk 'NF == 3 { print $3 }')

same "the version script lists what the headers declare" "$declared" "$released"
same "the shared library exports what the version script lists" "$listed" "$exported"
same "the static library's global names are those too" "$listed" "$archived"
! grep -vE '^(ipc_handle|ipccache)_' <<<"$listed" || fail "a name lacks the prefix"

# Before glibc 2.34, libc came in these parts.
headers=$("${READELF:-readelf}" --wide --dynamic --program-headers --relocs "$shared")
! grep NEEDED <<<"$headers" | grep -E -v '\[(libc|libdl|libpthread|ld-linux[^.]*)\.so' ||
    fail "it needs more than libc"
grep -q 'SONAME.*\[libipccache\.so\.1\]' <<<"$headers" || fail "the soname is not libipccache.so.1"
grep -q 'FLAGS_1.*NODELETE' <<<"$headers" || fail "dlclose would unload it"
grep -q 'GNU_STACK.* RW ' <<<"$headers" || fail "it asks for an executable stack"
! grep -E 'STATIC_TLS|_TPOFF64|_TLS_TPREL' <<<"$headers" ||
    fail "initial-exec TLS can make a late dlopen fail"
exit $status
