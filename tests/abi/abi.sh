#!/usr/bin/env bash
# abi.sh check|record LIBRARY  Compares the library with each release's ABI, or records its own.
set -euo pipefail
here=$(dirname "$0")
library=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

die() {
    echo "abi: $*" >&2
    exit 1
}

# as_known_to BASELINE  Today's ABI, with each struct that is passed with its size cut to the size
# that it had then. abidiff's own rule for appended members also hides members that change places.
as_known_to() {
    awk -F "'" '
        /<class-decl name=.ipccache_(stats|memory_info|desc_info|foreign)_t. size-in-bits/ {
            if (NR == FNR)
                released[$2] = $4
            else if ((size = released[$2] + 0) && $4 + 0 > size)
                sub(/size-in-bits=.[0-9]+./, "size-in-bits=" FS size FS)
        }
        NR == FNR { next }
        /<data-member / { appended = size && $4 + 0 >= size }
        !appended { print }
        /<\/data-member>/ { appended = 0 }
        /<\/class-decl>/ { size = 0 }' "$1" "$work/now.abi"
}

# calls_of RELEASE ABI
calls_of() {
    sed -n "s/.*<elf-symbol name='\([^']*\)' version='IPCCACHE_$1'.*/\1/p" "$2"
}

# compatible RELEASE BASELINE  A later release's calls are no change, but one in this node is.
compatible() {
    as_known_to "$2" >"$work/known.abi"
    abidiff --no-default-suppression --no-added-syms "$2" "$work/known.abi" &&
        diff <(calls_of "$1" "$2") <(calls_of "$1" "$work/now.abi")
}

check() {
    local release=${1##*-} change
    release=${release%.abi}
    compatible "$release" "$1" || die "this breaks programs that were built for release $release"
    # Without debug information, nearly anything would pass.
    for change in "s/\(name='IPCCACHE_ERR_STALE' value=\)'4'/\1'40'/" \
        "s/\(name='ipccache_ref_t' size-in-bits=\)'256'/\1'192'/" \
        "s/\(name='ipccache_stats_t' size-in-bits=\)'[0-9]*'/\1'4096'/" \
        "s/name='hits'/name='@'/; s/name='misses'/name='hits'/; s/name='@'/name='misses'/" \
        "s/ipc_handle_close/ipc_handle_removed/g" \
        "0,/version='IPCCACHE_$release'/{//d}"; do
        sed "$change" "$1" >"$work/other.abi"
        ! compatible "$release" "$work/other.abi" &>/dev/null ||
            die "the comparison with release $release does not notice $change"
    done
    echo "abi: compatible with release $release"
}

abidw --suppressions "$here/private.suppr" \
    --exported-interfaces-only --no-corpus-path --no-comp-dir-path --no-show-locs \
    --short-locs --no-elf-needed --no-parameter-names --type-id-style hash "$library" |
    sed "/<elf-symbol name='ipccache_private_/d" >"$work/now.abi"
file=$(realpath "$library")
file=${file##*.so.}
own=$here/$(uname -m)-${file%.*}.abi

case $1 in
record)
    [[ ! -e $own ]] || die "$own is there already, and a release's ABI never changes"
    cp "$work/now.abi" "$own"
    ;;
check)
    [[ -e $own ]] || die "there is no $own; ./dev abi record makes it"
    for baseline in "$here/$(uname -m)"-*.abi; do
        check "$baseline"
    done
    ;;
*) die "say check or record" ;;
esac
