#!/bin/sh
# Whole programs under the preload library: a shell, and a CUDA program beside another tool.
# usage: programs.sh PRELOAD UNMODIFIED NEIGHBOUR LAYERED
# shellcheck disable=SC2016 # The shell under test expands these.
set -eu
preload=$1 unmodified=$2 neighbour=$3 layered=$4
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export IPCCACHE_DIR="$scratch/ipccache" DOUBLE_DIR="$scratch/double"
unset IPCCACHE_STATS

fail() {
    printf 'FAILED: %s\n%s\n' "$1" "$output"
    exit 1
}
run() {
    output=$(env "$@" 2>&1) || fail "$* gave status $?"
}
expect() {
    case $output in *"$1"*) ;; *) fail "\"$1\" is missing" ;; esac
}

# Bad settings too are none of a shell's business.
look='cd /proc/$$; set -- task/* fd/*; echo $#; grep -E "^Sig(Ign|Cgt)|libcuda" status maps; :'
run sh -c "$look"
before=$output
run LD_PRELOAD="$preload" IPCCACHE_MAX_BYTES=nonsense sh -c "$look"
[ "$output" = "$before" ] || fail "a shell has other threads, fds, signals or output"
[ ! -e "$IPCCACHE_DIR" ] || fail "a shell made IPCCACHE_DIR"

run LD_PRELOAD="$preload" IPCCACHE_STATS=y bash -c :
expect "caught nothing in bash"
run LD_PRELOAD="$preload" IPCCACHE_STATS=y bash -c '[ -z "$(bash -c : 2>&1)" ]'
run LD_PRELOAD="$preload" IPCCACHE_STATS=y bash -c '"$0" idle; :' "$unmodified"
expect "caught nothing in preload_unmodified"
run LD_PRELOAD="$preload" IPCCACHE_STATS=n bash -c :
[ -z "$output" ] || fail "IPCCACHE_STATS=n is not quiet"

run LD_PRELOAD="$preload" "$unmodified"
[ -z "$output" ] || fail "a program that is caught is not quiet"

for order in "$preload $neighbour" "$neighbour $preload"; do
    for way in NEIGHBOUR_ASKS_NEXT NEIGHBOUR_ASKS_DRIVER; do
        run LD_PRELOAD="$order" $way=y IPCCACHE_STATS=y IPCCACHE_IDLE_TIMEOUT=inf "$unmodified"
        expect "hits=998 misses=2 driver_opens=2 "
        expect "the neighbour saw 1000 opens"
        case $output in *"caught nothing"*) fail "it says that it caught nothing" ;; esac
    done
done

run "$layered"
expect "saw cudaFree"
before=$output
run LD_PRELOAD="$preload" "$layered"
[ "$output" = "$before" ] || fail "a library that wraps the runtime and the driver sees other calls"
