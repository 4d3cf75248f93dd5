#!/usr/bin/env bash
# mutants.sh DEPS JOBS  Plants one fault at a time in a copy of the tree. Fails unless each still
# applies, and its test passes without it and fails with it.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=$1 jobs=$2 copy=$PWD/build/mutants

# Five fields each: the fault, a file under src/, a text that occurs once in it, what takes its
# place, and the conformance test that must catch that, on the host back end or the CUDA double.
mutants=(
    "a lease with one user counts as idle" import/lease.c
    'word >= 0 && word < LEASE_ONE' 'word >= 0 && word < 2 * LEASE_ONE'
    host:a_trim_closes_idle_mappings_before_it_returns_and_spares_those_in_use

    "a recycled lease takes its old refs" import/lease.c
    'lease->ticket += UINT64_C(1) << 32;' ''
    host:a_second_release_takes_nothing_from_a_later_acquire

    "another thread's close gives back no count" import/lease.c
    'swap(lease, &word, word - LEASE_ONE)' 'swap(lease, &word, word)'
    host:a_thread_with_no_context_releases_and_closes

    "the last release of a flagged lease does not retire it" import/hit.h
    'word == LEASE_ONE ||' 'word >= LEASE_ONE ||'
    host:with_the_cache_off_users_share_a_mapping_and_the_last_closes_it

    "eviction is plain LRU" import/evict.c
    'return cache.fresh ? cache.fresh : oldest(NULL);' 'return oldest(NULL);'
    host:a_loop_over_125_hits_70_percent_with_room_for_100

    "a key that returns is not recognised" import/evict.c
    '(struct ghost){check,' '(struct ghost){~check,'
    host:a_new_working_set_is_learnt_within_five_passes

    "an evicted mapping's bytes stay counted" import/evict.c
    'cache.resident_bytes -= mapping->mapped.size;' ''
    host:idle_mappings_are_evicted_to_stay_within_max_bytes

    "a hit does not compare the tag" import/hit.h
    '(lease->key[0] ^ lease->key[1])' '*lease->tag_at'
    cuda:a_hit_is_stale_before_its_holder_has_heard

    "the owner does not clear the tag" export/presence.c
    'page_clear(exports.pages, record->slot);' ';'
    cuda:a_hit_is_stale_before_its_holder_has_heard

    "a revoke does not accept waiting holders" export/holders.c
    'bool complete = holders_accept();' 'bool complete = true;'
    cuda:a_revoke_finds_a_holder_whose_attach_is_unread

    "a revoke does not read waiting attaches" export/holders.c
    'complete &= read_all();' ''
    cuda:a_revoke_finds_a_holder_whose_attach_is_unread

    "a deleted liveness page goes while a holder reads it" export/holders.c
    'client->last_page = UINT32_MAX;' 'client->last_page = 0;'
    host:a_holder_that_links_just_before_a_deletion_stays_tracked

    "disabling a peer does not wait for closes" import/peers.c
    'is_closing_with_old_peers(device) && !process_exiting' 'is_closing_with_old_peers(-2)'
    cuda:disabling_a_peer_waits_for_a_pool_pointer_that_is_being_closed

    "a dead owner's mappings stay" import/owners.c
    'mapping_end_names(name->mapping);' ''
    host:a_killed_owners_idle_mappings_go_and_the_one_in_use_stays
)

quietly() {
    "$@" >"$copy/log" 2>&1
}

build() {
    quietly cmake --build "$copy/build" --parallel "$jobs" --target conformance double_cuda
}

passes() {
    local target=(host)
    [[ $1 == host:* ]] || target=(--double cuda)
    LD_LIBRARY_PATH=$copy/build/tests/doubles/double_cuda \
        quietly "$copy/build/tests/conformance/conformance" "${target[@]}" "${1#*:}"
}

stop() {
    cat "$copy/log"
    echo "mutants: $*" >&2
    exit 1
}

# Prints the verdict on the fault whose fields are given.
try() {
    local file=src/$2 text rest
    text=$(<"$file")
    rest=${text#*"$3"}
    if [[ $rest == "$text" || $rest == *"$3"* ]]; then
        echo "NO LONGER APPLIES"
        return
    fi
    printf '%s\n' "${text%%"$3"*}$4$rest" >"$copy/tree/$file"
    if ! build; then
        echo "DOES NOT BUILD"
    elif passes "$5"; then
        echo SURVIVED
    else
        echo caught
    fi
    cp "$file" "$copy/tree/$file"
}

rm -rf "$copy"
mkdir -p "$copy/tree"
for entry in *; do
    [[ $entry == build ]] || cp -R "$entry" "$copy/tree"
done
quietly cmake -S "$copy/tree" -B "$copy/build" -G Ninja -DCMAKE_BUILD_TYPE=Debug \
    -DBUILD_TESTING=ON -DIPCCACHE_DEPS="$deps" || stop "configuring failed"
build || stop "the build failed with no fault planted"
for ((i = 0; i < ${#mutants[@]}; i += 5)); do
    passes "${mutants[i + 4]}" || stop "${mutants[i + 4]} fails with no fault planted"
done

status=0
for ((i = 0; i < ${#mutants[@]}; i += 5)); do
    verdict=$(try "${mutants[@]:i:5}")
    echo "$verdict: ${mutants[i]} (src/${mutants[i + 1]})"
    [[ $verdict == caught ]] || status=1
done
exit $status
