#!/usr/bin/env bash
# mutants.sh DEPS JOBS [PATTERN]  Plants one fault at a time in a copy of the tree. Fails unless each
# still applies, and its test passes without it and fails with it. PATTERN picks faults by name.
set -euo pipefail
cd "$(dirname "$0")/.."
deps=$1 jobs=$2 pattern=${3:-*} copy=$PWD/build/mutants

# Five fields each: the fault, a file under src/, a text that occurs once in it, what takes its
# place, and the test that must catch that. That is a conformance test, on the host back end (host:)
# or the CUDA double (cuda:), a test of tests/interleavings (race:), tests/xpmem (xpmem:) or
# tests/preload/waits.c (waits:), or the soak test (soak:).
mutants=(
    "a lease with one user counts as idle" import/hit.h
    'word >= 0 && word < LEASE_ONE' 'word >= 0 && word < 2 * LEASE_ONE'
    host:a_trim_closes_idle_mappings_before_it_returns_and_spares_those_in_use

    "a recycled lease takes its old refs" import/lease.c
    'lease->generation++;' ''
    host:a_second_release_takes_nothing_from_a_later_acquire

    "another thread's close gives back no count" import/release.c
    'swap(lease, &word, word - LEASE_ONE)' 'swap(lease, &word, word)'
    host:a_thread_with_no_context_releases_and_closes

    "the last release of a flagged lease does not retire it" import/hit.h
    'word == LEASE_ONE ||' 'word >= LEASE_ONE ||'
    host:with_the_cache_off_users_share_a_mapping_and_the_last_closes_it

    "a count that came after the end of the bias is taken back" import/release.c
    '!lease_missed_count(lease) && !release_count(lease, false)' '!release_count(lease, false)'
    race:an_acquire_beside_the_end_of_the_bias_counts_once

    "a release that came after the end of the bias is lost" import/release.c
    '(stored && !missed)' '(stored || missed)'
    race:a_release_that_a_trim_overlooks_closes_the_mapping

    "a hit does not look at the bias again" import/hit.h
    '    return lease_is_biased_to(lease, thread);' '    return thread != NULL;'
    race:an_acquire_that_a_trim_overlooks_opens_the_memory_again

    "a bias ends with no barrier" import/bias.c
    'cache.barrier_due && !membarrier_all()' 'cache.barrier_due && !cache.biasing'
    race:a_later_sandbox_ends_every_bias_once_another_threads_has_to_end

    "a copy asks the driver about the library's mapping" copy/routes.c
    'ptr != vendor->mapped && ' ''
    cuda:a_copy_does_not_ask_the_driver_about_the_librarys_own_mapping

    "eviction is plain LRU" import/evict.c
    'eviction.fresh ? eviction.fresh : evict_oldest(NULL);' 'evict_oldest(NULL);'
    host:a_loop_over_125_hits_70_percent_with_room_for_100

    "a key that returns is not recognised" import/evict.c
    'history_get(&eviction.ghosts, key_hash' 'history_get(&eviction.ghosts, ~key_hash'
    host:a_new_working_set_is_learnt_within_five_passes

    "an evicted mapping's bytes stay counted" import/evict.c
    'eviction.bytes -= bytes_count_out' '(void)bytes_count_out'
    host:idle_mappings_are_evicted_to_stay_within_max_bytes

    "a hit does not compare the tag" import/hit.h
    '(lease->key[0] ^ lease->key[1])' '*lease->tag_at'
    cuda:a_hit_is_stale_before_its_holder_has_heard

    "the owner does not clear the tag" ipc/presence.c
    'page_clear(&presence.page, entry->locator.slot);' ';'
    cuda:a_hit_is_stale_before_its_holder_has_heard

    "a revoke does not accept waiting holders" export/holders.c
    'bool complete = holders_accept();' 'bool complete = true;'
    cuda:a_revoke_finds_a_holder_whose_attach_is_unread

    "a revoke does not read waiting attaches" export/holders.c
    'complete &= holders_read_all();' ''
    cuda:a_revoke_finds_a_holder_whose_attach_is_unread

    "hints from before a second copy stay" runtime/reclaim.c
    'presence_withdraw_hints();' ''
    cuda:a_revoke_finds_the_holder_of_a_handle_that_has_passed_to_a_second_copy

    "hints are written beside a second copy" ipc/presence.c
    '!instances_are_several()' 'true'
    cuda:a_revoke_finds_the_holder_of_a_handle_that_has_passed_to_a_second_copy

    "a revoke does not read the rings" export/holders.c
    'bool complete = holders_read_rings();' 'bool complete = true;'
    cuda:a_revoke_finds_an_attach_in_the_ring

    "polling does not read the rings" export/monitor/poll.c
    '(void)polling.read_attachments();' ''
    cuda:an_owner_reads_the_ring_only_once_it_polls

    "a miss uses a dead owner's ring" import/attach.c
    '!page_owner_is_alive(&link->view) || ' ''
    cuda:a_miss_through_the_ring_sees_a_death_before_its_end_of_file

    "a deleted liveness page goes while a holder reads it" ipc/page_writer.c
    'file->readers > 0 || ' ''
    host:a_holder_that_maps_the_pages_file_just_before_a_deletion_stays_tracked

    "disabling a peer does not wait for closes" import/peers.c
    'peers_are_closing(device) && !process_exiting' 'false'
    cuda:disabling_a_peer_waits_for_a_pool_pointer_that_is_being_closed

    "a dead owner's mappings stay" import/notice.c
    'entry_end_aliases(alias->entry);' ''
    host:a_killed_owners_idle_mappings_go_and_the_one_in_use_stays

    "deleted links are not looked for" ipc/presence.c
    'if (dir_link_exists(entry->link_id))' 'if (entry->link_id)'
    host:deleted_links_are_made_again

    "a revoke overlooks that its files were missing" export/state.c
    'export->unsure = presence_was_missing(&export->presence);' ''
    cuda:a_revoke_fails_for_a_holder_that_opened_while_the_link_was_missing

    "a revoke overlooks a holder's queued attaches" export/holders.c
    'complete && exports.backlogged_clients == 0' 'complete'
    cuda:misses_pass_a_stopped_owners_full_socket_and_its_revoke_overlooks_none

    "a holder maps the page's file" ipc/page_writer.c
    'page->segment = (uint64_t)id + 1;' 'page->segment = 0;'
    host:a_truncated_liveness_page_raises_no_signal_and_is_made_again

    "a repeated export reads the tag only once" export/repeat.c
    'repeat_copy(export, desc, offset, size) == tag;' '(repeat_copy(export, desc, offset, size), true);'
    race:a_repeated_export_beside_a_revoke_never_describes_other_memory

    "a failed hit does not make up for a count that a close took" import/release.c
    '(void)import_close(lease->base);' ''
    race:a_failed_hit_whose_count_a_close_has_taken_leaves_nothing_in_use

    "another thread's close reads the leases only once" import/release.c
    'if (entry->mapping.base != ptr)' 'if (true)'
    race:a_close_succeeds_though_the_open_moves_between_other_threads

    "a mapping without peer access is reused" import/miss.c
    'entry_mark_stale(entry, true);' ';'
    cuda:a_mapping_whose_peer_access_failed_serves_no_later_acquire

    "a dead owner's mapping is reused" import/notice.c
    'entry_mark_stale(alias->entry, false);' ''
    cuda:a_dead_owners_mapping_does_not_serve_an_untracked_handle_with_the_same_bytes

    "an owner's death during the open is overlooked" import/miss.c
    'entry_mark_stale(alias->entry, false);' ';'
    cuda:a_mapping_whose_owner_dies_during_its_open_serves_no_handle_with_the_same_bytes

    "a revoke overlooks a live chunk beside a freed one" export/revoke.c
    '(wait->chunk_remains && export->memory.count > 1)' 'false'
    cuda:a_revoke_waits_for_a_live_chunk_whose_neighbour_has_been_replaced

    "a segment outlives its export" backend/host/plain.c
    'xpmem_withdraw(share->state);' ';'
    xpmem:only_the_pages_under_a_range_are_exposed_from_its_first_acquire_until_its_revoke

    "a read lets go of its mapping at a passing failure" copy/copy.c
    'TRIES = 100' 'TRIES = 1'
    cuda:a_read_keeps_its_mapping_through_a_passing_failure_after_its_copy_is_queued

    "an ended alias stays attached beside a current one" import/entry.c
    '(attached || !alias->owner)' '!alias->owner'
    cuda:a_reclaim_does_not_wait_for_a_mapping_that_a_live_allocation_has_taken_over

    "untracked aliases outlive a tracked one" import/entry.c
    'alias_unlink(other);' ';'
    cuda:a_revoke_closes_a_mapping_that_was_also_opened_untracked

    "a miss waits for the close of the same memory" import/miss.c
    '(same && !request->traits.may_repeat)' 'false'
    cuda:an_acquire_does_not_wait_for_the_close_of_the_same_memory

    "registered memory is polled" export/monitor/poll.c
    '!export_is_registered(export)' 'true'
    cuda:the_driver_is_not_asked_about_registered_memory

    "a deregistration ends an ordinary export" export/state.c
    ' && !export->direct' ''
    host:an_ordinary_export_from_before_or_after_outlasts_the_region

    "a reclaim overlooks a revoked region" export/revoke.c
    'export_is_registered(export);' 'false;'
    cuda:a_reclaim_waits_for_a_region_that_was_revoked_without_waiting

    "a freed small allocation starts no scan of the others" export/monitor/poll.c
    'slab_due ? SIZE_MAX : SMALL_PER_ROUND' 'SMALL_PER_ROUND'
    cuda:thousands_of_freed_small_allocations_are_found_in_one_round_of_polling

    "the idle timer does not advance the clock" import/idle.c
    '(void)evict_tick();' ''
    cuda:hits_keep_an_untracked_mapping_past_the_idle_timeout

    "all devices share one closing thread" import/closer.c
    '&entry->context->device->queue' '&cache.devices->queue'
    cuda:a_close_that_waits_for_one_device_holds_up_none_on_another

    "each release on a stream takes an event" runtime/pending.c
    'queue && gpu->streams->event_move ?' 'false ?'
    cuda:releases_of_one_buffer_on_one_stream_share_an_event

    "each new thread takes a new lease" import/lease.c
    'lease && lease->alias == alias && !(lease->word & LEASE_CLOSED)' 'false'
    host:short_lived_threads_that_use_one_buffer_leave_no_memory_behind

    "an abandoned try's mapping is never evicted" runtime/request.c
    'import_abandon(&requests.finished->wanted, true);' ''
    host:the_mappings_of_abandoned_tries_are_evicted_and_leave_room_for_others

    "a cancelled try's result goes on waiting" runtime/request.c
    'request_give_up(request, request->fate);' '(void)request;'
    host:a_cancel_drops_a_queued_request_and_leaves_a_running_ones_result_idle

    "a trim by name misses a mapping that is due already" import/trim.c
    ' || entry->owner_name == owner' ''
    cuda:a_trim_of_an_owner_by_name_waits_for_a_close_that_was_due_already

    "an announcement's key does not attach" export/holders.c
    'announced_under(export, message->proof)' 'false'
    cuda:an_announced_chunk_is_tracked_and_needs_no_pidfd

    "a new id leaves the old mapping at its address" import/replace.c
    'replace_end_overlapping(miss);' ''
    'cuda:a_new_id_at_an_untracked_owners_address_*'

    "an old hint leads an export to a region's" export/repeat.c
    '!READ(export->direct) || ' ''
    host:an_ordinary_export_outlasts_a_region_that_followed_a_revoke

    "an unused context is never freed" import/context.c
    'free(known);' ''
    'soak:*'

    "a thread's last error outlives it" base/error.c
    'error != &lost_error)' 'error == NULL)'
    'soak:*'

    "a dead owner's liveness page stays mapped" ipc/link.c
    'page_close(&link->view);' ''
    'soak:*'

    "a late write undoes a fence's release for good" fence/table.c
    'broken ? !fence_page_release(fence->page) :' 'broken ? false :'
    cuda:a_late_write_to_a_broken_fence_neither_hangs_a_stream_nor_counts

    "a close breaks a fence before its queued signals" fence/table.c
    '(page->closed && fence_page_is_drained(page))' 'page->closed'
    cuda:a_closed_fence_breaks_only_after_its_queued_signals

    "a background close does not wait for a burst of opens" import/closer.c
    'now < queue->opened_at + BURST_GAP' 'now < queue->opened_at'
    waits:a_close_waits_until_a_burst_of_opens_has_ended

    "a background close waits for a burst of opens for ever" import/closer.c
    '*until ? *until : now' 'now'
    waits:a_burst_of_opens_that_never_ends_holds_up_a_close_for_25_ms

    "a background close that a burst holds up is not late" import/closer.c
    '|| queue_gives_way(queue, entry, now) ||' '||'
    waits:a_free_does_not_wait_for_a_close_that_a_burst_holds_up

    "a background close does not wait for a run of frees" import/closer.c
    '? FREES_END :' '? 0 :'
    waits:a_run_of_frees_has_50_ms_to_end_before_a_helper_context_is_made
)

stop() {
    cat "$copy/log"
    echo "mutants: $*" >&2
    exit 1
}

build() {
    cmake --build "$copy/build" --parallel "$jobs" --target "$@" >"$copy/log" 2>&1
}

# passes TEST FOLDER  FOLDER has the shared library, or the soak test, which has the static one.
passes() {
    local built=$copy/build/tests command xpmem=$2
    case $1 in
    host:*) command=("$built/conformance/conformance" host) ;;
    cuda:*) command=("$built/conformance/conformance" --double cuda) ;;
    race:*) command=("$built/interleavings/interleavings" host) ;;
    xpmem:*) command=("$built/xpmem/xpmem" host) xpmem=$built/doubles/double_xpmem ;;
    waits:*)
        command=(env LD_PRELOAD="$copy/build/lib/libipccache_preload.so"
            ROUTE="$built/preload/libroute_preload_driver.so"
            "$built/preload/dropin_waits" --double cuda)
        ;;
    soak:*) command=("$2/soak" --double cuda) ;;
    esac
    LD_LIBRARY_PATH=$2:$built/doubles/double_cuda:$xpmem "${command[@]}" "${1#*:}"
}

# build_for TEST FOLDER
build_for() {
    if [[ $1 == soak:* ]]; then
        build soak && cp "$copy/build/tests/soak/soak" "$2"
    else
        build ipccache && cp -L "$copy/build/lib/libipccache.so.1" "$2"
    fi
}

# plant FILE TEXT REPLACEMENT TEST FOLDER  Builds the faulty library into FOLDER, or prints why not.
plant() {
    local file=src/$1 text='' rest
    [[ ! -f $file ]] || text=$(<"$file")
    rest=${text#*"$2"}
    if [[ $rest == "$text" || $rest == *"$2"* ]]; then
        echo "NO LONGER APPLIES"
        return
    fi
    printf '%s\n' "${text%%"$2"*}$3$rest" >"$copy/tree/$file"
    build_for "$4" "$5" || echo "DOES NOT BUILD"
    cp "$file" "$copy/tree/$file"
}

# The build folder stays between runs, so the copy keeps each file's time.
rm -rf "$copy/tree" "$copy/faults"
mkdir -p "$copy/tree" "$copy/faults/none"
for entry in *; do
    [[ $entry == build ]] || cp -Rp "$entry" "$copy/tree"
done
cmake -S "$copy/tree" -B "$copy/build" -G Ninja -DCMAKE_BUILD_TYPE=Debug -DBUILD_TESTING=ON \
    -DCMAKE_INSTALL_LIBDIR=lib -DIPCCACHE_DEPS="$deps" >"$copy/log" 2>&1 || stop "configuring failed"
find "$copy/tree/src" -type f -exec touch {} + # an object may still hold the last run's fault
build conformance interleavings xpmem dropin_waits double_cuda ||
    stop "the build failed with no fault planted"

chosen=()
declare -A tests=()
for ((i = 0; i < ${#mutants[@]}; i += 5)); do
    # shellcheck disable=SC2053 # it is a pattern
    [[ ${mutants[i]} == $pattern ]] || continue
    chosen+=("$i")
    tests[${mutants[i + 4]}]=1
done
((${#chosen[@]})) || stop "no fault matches '$pattern'"
for test in "${!tests[@]}"; do
    build_for "$test" "$copy/faults/none" || stop "the build failed with no fault planted"
    passes "$test" "$copy/faults/none" >"$copy/log" 2>&1 || stop "$test fails with no fault planted"
done

# A failing test mostly waits for its deadline, so each runs while the next faults are built.
for i in "${chosen[@]}"; do
    folder=$copy/faults/$i
    mkdir -p "$folder"
    plant "${mutants[@]:i+1:4}" "$folder" >"$folder/verdict"
    [[ ! -s $folder/verdict ]] || continue
    if passes "${mutants[i + 4]}" "$folder" >"$folder/log" 2>&1; then
        echo SURVIVED
    else
        echo caught
    fi >"$folder/verdict" &
done
wait

status=0
for i in "${chosen[@]}"; do
    verdict=$(<"$copy/faults/$i/verdict")
    echo "$verdict: ${mutants[i]} (src/${mutants[i + 1]})"
    [[ $verdict == caught ]] || status=1
done
exit $status
