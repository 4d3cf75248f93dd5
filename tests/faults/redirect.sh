#!/usr/bin/env bash
# redirect.sh make NM OBJCOPY COPY LIBRARY OBJECT...
#     Copies LIBRARY with each call of X sent to the objects' faulty_X, where they have one.
# redirect.sh check NM OBJCOPY COPY
#     Fails if COPY still calls something that is not in infallible.txt.
set -euo pipefail
export LC_ALL=C
mode=$1 nm=$2 objcopy=$3 copy=$4

if [[ $mode == make ]]; then
    "$nm" --defined-only "${@:6}" | sed -n 's/.* T faulty_\(.*\)/\1 faulty_\1/p' >"$copy.names"
    exec "$objcopy" --redefine-syms="$copy.names" "$5" "$copy"
fi

calls=$("$nm" --undefined-only "$copy" | sed -n 's/^ *[Uw] //p')
grep -qx faulty_malloc <<<"$calls" || { echo "$copy has no redirected calls" && exit 1; }
# _FORTIFY_SOURCE and newer C libraries give some calls other names, which are left alone.
unknown=$(sed -E 's/^__(.*)_chk$/\1/; s/^__(open.*)_2$/\1/; s/^__isoc[0-9]+_//' <<<"$calls" |
    grep -vxE -f <(sed 's/#.*//' "$(dirname "$0")/infallible.txt" | tr -s ' ' '\n') |
    grep -vxF -f <(tr ' ' '\n' <"$copy.names")) || true
[[ -z $unknown ]] && exit
echo "The library calls these. Give each a stand-in in tests/faults/system.c or, if it cannot fail,"
echo "list it in tests/faults/infallible.txt:"
echo "$unknown"
exit 1
