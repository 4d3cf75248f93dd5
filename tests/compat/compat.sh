#!/usr/bin/env bash
# compat.sh DEPS JOBS [KIT...]  Builds the release from git, and runs its conformance suite on the
# library in build/default: alone, and beside the release's own in either role. Then runs each one's
# `ipccache ps` on the other's processes.
set -euo pipefail
cd "$(dirname "$0")/../.."
deps=$1 jobs=$2
kits=("${@:3}")
((${#kits[@]})) || kits=(host cuda hip ze)

today=$PWD/build/default

die() {
    echo "compat: $*" >&2
    exit 1
}

# Sets the suite's environment, and the tests to leave out: always, and where the test's own process
# runs on the release. The doubles are today's, which are nearer to the real drivers.
choose_kit() {
    local doubles=$today/tests/doubles
    target=(--double "$1") outdated='' faults_of_release=''
    case $1 in
    host) target=(host) environment=() ;;
    cuda)
        environment=("LD_LIBRARY_PATH=$doubles/double_cuda" DOUBLE_CUDA_FABRIC=1)
        # It waits for cuMemFree of a pool pointer, which is not safe beside a wait for a stream.
        # Today's library calls cuMemFreeAsync.
        outdated='a_pool_close_that_returns_after_*'
        # These stop the service thread by holding up a poll, which now has a thread of its own.
        outdated+='|a_hit_is_stale_before_its_holder_*|*_that_a_freed_namesake_keeps'
        ;;
    hip)
        # In dma-buf mode the release's suite would count the double's socket as a leak.
        environment=("LD_LIBRARY_PATH=$doubles/double_hip70" HSA_ENABLE_IPC_MODE_LEGACY=1)
        # These wait for hipIpcCloseMemHandle and hipMemUnmap, and today's library calls hipFree.
        outdated='a_kernel_that_waits_for_a_later_call_*|a_vmm_close_that_returns_after_*'
        # As a holder the release deadlocks a reset of HIP 7, and leaks imported VMM chunks.
        faults_of_release='a_device_reset_gives_*|a_mapping_lost_in_a_reset_*|freed_vmm_chunks_*'
        ;;
    ze)
        environment=("LD_LIBRARY_PATH=$deps/conda/ze/lib" DOUBLE_ZE_DRIVER=2422
            "ZE_ENABLE_ALT_DRIVERS=$doubles/double_ze/libze_double.so.1")
        ;;
    *) die "no kit '$1'; there are: host cuda hip ze" ;;
    esac
    # It expects the library to call itself 1.0.0.
    outdated+='|the_library_has_the_headers_version'
}

# run_suite TITLE TEST_BUILD PEER_BUILD LEFT_OUT  Prints the verdict, and what failed tests printed.
run_suite() {
    local test=$2/lib/libipccache.so.1 peer=$3/lib/libipccache.so.1
    printf '%-45s' "$1"
    if env "${environment[@]}" COMPAT_TEST_LIBRARY="$test" COMPAT_PEER_LIBRARY="$peer" \
        LD_PRELOAD="$today/tests/compat/libtwo_releases.so $test" \
        "$old/tests/conformance/conformance" "${target[@]}" "!($4)" >"$old/log" 2>&1; then
        sed -n 's/^\[  PASSED  \] \([0-9]*\).*/\1 passed/p' "$old/log"
    else
        failed=1
        echo FAILED
        awk '/^\[ RUN / { text = "" }
             { text = text $0 "\n" }
             /^\[ +(OK|SKIPPED|FAILED) / { if (/FAILED/) printf "%s", text; text = "" }
             END { printf "%s", text }' "$old/log"
    fi
}

for kit in "${kits[@]}"; do
    choose_kit "$kit"
done
old=$(tests/compat/release.sh "$deps" "$jobs" conformance)
failed=0
for kit in "${kits[@]}"; do
    choose_kit "$kit"
    run_suite "$kit: today's library alone" "$today" "$today" "$outdated"
    run_suite "$kit: today's, with peers on 1.0" "$today" "$old" "$outdated"
    run_suite "$kit: 1.0, with peers on today's" "$old" "$today" "$outdated|$faults_of_release"
done
tests/compat/release.sh "$deps" "$jobs" ipccache_cli >/dev/null
echo "ipccache ps, today's and 1.0's:"
PYTHONPATH=tests/cli:tests/compat TEST_RELEASE=$old TEST_CLI=$today/bin/ipccache \
    TEST_ACTOR=$today/tests/cli/cli_actor python3 -B -m unittest test_ps_beside_release || failed=1
exit $failed
