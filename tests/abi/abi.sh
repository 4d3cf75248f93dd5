#!/usr/bin/env bash
# abi.sh check|renew LIBRARY  Compares the library with the released ABI, or records it as released.
set -euo pipefail
here=$(dirname "$0")
library=$2
baseline=$here/$(uname -m).abi

# Anything but a new call or enumerator fails. So does a member appended to a struct that may grow:
# abidiff's rule for allowing that also hides members that change places.
compatible() {
    abidiff --no-default-suppression --no-added-syms "$1" "$work/now.abi"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
abidw --suppressions "$here/private.suppr" \
    --exported-interfaces-only --no-corpus-path --no-comp-dir-path --no-show-locs \
    --short-locs --no-elf-needed --no-parameter-names --type-id-style hash "$library" |
    sed "/<elf-symbol name='ipccache_private_/d" >"$work/now.abi"

case $1 in
renew) cp "$work/now.abi" "$baseline" ;;
check)
    compatible "$baseline" || {
        echo "abi: this differs from the release. Run ./dev abi renew only if a struct that is" \
            "passed with its size has grown at its end, or with a new major version." >&2
        exit 1
    }
    # Without debug information, nearly anything would pass.
    for change in "s/\(name='IPCCACHE_ERR_STALE' value=\)'4'/\1'40'/" \
        "s/\(name='ipccache_ref_t' size-in-bits=\)'256'/\1'192'/" \
        "s/name='hits'/name='@'/; s/name='misses'/name='hits'/; s/name='@'/name='misses'/" \
        "s/ipc_handle_close/ipc_handle_removed/g"; do
        sed "$change" "$baseline" >"$work/other.abi"
        if compatible "$work/other.abi" >/dev/null; then
            echo "abi: the comparison does not notice $change" >&2
            exit 1
        fi
    done
    echo "abi: compatible with $baseline"
    ;;
*) echo "abi: say check or renew" >&2 && exit 2 ;;
esac
