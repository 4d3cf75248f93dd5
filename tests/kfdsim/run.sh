#!/usr/bin/env bash
# run.sh BUILD_FOLDER RELEASES_FOLDER VARIANT COMMAND...
#
# Runs COMMAND and its children on one simulated machine. build/rocm/kfdsim supplies the folders.
# Exits with 77 only if the release could not be fetched.
set -euo pipefail
built=$1 releases=$2
shift 2

if (($# < 2)) || [[ ! $1 =~ ^rocm([0-9])([0-9])(_dmabuf|_legacy)?$ ]]; then
    echo "usage: kfdsim rocmXY[_dmabuf|_legacy] COMMAND...   such as: kfdsim rocm72 ipccache info" >&2
    exit 2
fi
shift
release=${BASH_REMATCH[1]}.${BASH_REMATCH[2]}
export KFDSIM_HIP=$((BASH_REMATCH[1] * 100 + BASH_REMATCH[2]))
case ${BASH_REMATCH[3]} in
_dmabuf) export HSA_ENABLE_IPC_MODE_LEGACY=0 ;;
_legacy) export HSA_ENABLE_IPC_MODE_LEGACY=1 ;;
*) unset HSA_ENABLE_IPC_MODE_LEGACY ;;
esac
unset {HIP,ROCR,CUDA}_VISIBLE_DEVICES # They were meant for the machine's real cards.
export KFDSIM_GPUS=${KFDSIM_GPUS:-2} KFDSIM_VRAM_MIB=${KFDSIM_VRAM_MIB:-4096}
large_bar=${KFDSIM_LARGE_BAR:-1} # Without, KFD has no link from the CPU to a GPU.
if ((KFDSIM_GPUS < 1 || KFDSIM_GPUS > 8)); then
    echo "kfdsim: KFDSIM_GPUS must be from 1 to 8" >&2
    exit 2
fi

if [[ -e $releases/$release.missing ]]; then
    echo "SKIPPED: ROCm $release could not be fetched: $(<"$releases/$release.missing")"
    exit 77
elif [[ ! -d $releases/$release/lib ]]; then
    echo "kfdsim: there is no ROCm $release in $releases; scripts/rocm.sh gets it" >&2
    exit 1
fi

# put FILE NAME VALUE...  Writes a file of KFD's topology.
put() {
    local file=$topology/$1
    shift
    [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"
    printf '%s %s\n' "$@" >"$file"
}

# put_link FROM INDEX TO TYPE WEIGHT
put_link() {
    put "nodes/$1/io_links/$2/properties" type "$4" node_from "$1" node_to "$3" weight "$5" \
        max_bandwidth 50000 flags 1
}

put_cpu() {
    put nodes/0/properties cpu_cores_count "$(nproc)" simd_count 0 mem_banks_count 1 \
        caches_count 0 io_links_count $((large_bar ? KFDSIM_GPUS : 0)) p2p_links_count 0 \
        cpu_core_id_base "$(awk '/^apicid/ { print $3; exit }' /proc/cpuinfo)" \
        max_engine_clk_ccompute 2000
    put nodes/0/mem_banks/0/properties heap_type 0 size_in_bytes $((16 << 30)) flags 0 width 64 \
        mem_clk_max 3200
    echo 0 >"$topology/nodes/0/gpu_id"
}

# put_gpu NODE  A small MI210 (gfx90a). Without p2p_links_count the thunk would invent links.
put_gpu() {
    local node=$1 peers=${KFDSIM_PEERS:-1} pcie=2 xgmi=11 links=1 peer
    local first_simd=$((0x80000000 + node * 256))
    : >"$KFDSIM_DIR/dev/dri/renderD$((127 + node))"
    ((!large_bar)) || put_link 0 $((node - 1)) "$node" $pcie 20
    put_link "$node" 0 0 $pcie 20
    for ((peer = 1; peers && peer <= KFDSIM_GPUS; peer++)); do
        ((peer == node)) || put_link "$node" $((links++)) "$peer" $xgmi 15
    done
    put "nodes/$node/properties" cpu_cores_count 0 simd_count 16 mem_banks_count 1 caches_count 1 \
        io_links_count "$links" p2p_links_count 0 simd_id_base $first_simd max_waves_per_simd 8 \
        lds_size_in_kb 64 wave_front_size 64 array_count 1 simd_arrays_per_engine 1 \
        cu_per_simd_array 4 simd_per_cu 4 max_slots_scratch_cu 32 gfx_target_version 90010 \
        vendor_id $((0x1002)) device_id $((0x740f)) location_id $((node << 8)) domain 0 \
        drm_render_minor $((127 + node)) hive_id $((peers && KFDSIM_GPUS > 1 ? 77 : 0)) \
        num_sdma_engines 2 num_sdma_xgmi_engines 3 num_sdma_queues_per_engine 8 num_cp_queues 24 \
        max_engine_clk_fcompute 1700 fw_version 83 capability $((0x4002280)) sdma_fw_version 9 \
        unique_id $((${KFDSIM_SERIALS:-1} ? 0x5100000000000000 + node : 0)) num_xcc 1
    put "nodes/$node/mem_banks/0/properties" heap_type $((large_bar ? 1 : 2)) \
        size_in_bytes $((KFDSIM_VRAM_MIB << 20)) flags 0 width 4096 mem_clk_max 1600
    put "nodes/$node/caches/0/properties" processor_id_low $first_simd level 1 size 16 \
        cache_line_size 64 type 9
    echo $((40999 + node)) >"$topology/nodes/$node/gpu_id"
}

# A launcher that was killed leaves its machine behind. A live one has locked it before making dev.
for machine in "${KFDSIM_TMP:=/dev/shm}"/kfdsim.*/dev; do
    [[ ! -O $machine ]] || flock -n "${machine%/dev}" rm -rf "${machine%/dev}" 2>/dev/null || true
done
KFDSIM_DIR=$(mktemp -d "$KFDSIM_TMP/kfdsim.XXXXXX")
trap 'rm -rf "$KFDSIM_DIR" || true' EXIT # An orphan may still be writing there.
exec 9<"$KFDSIM_DIR"
flock 9
export KFDSIM_DIR IPCCACHE_DIR=${IPCCACHE_DIR:-$KFDSIM_DIR/ipccache}

topology=$KFDSIM_DIR/sys/devices/virtual/kfd/kfd/topology
mkdir -p "$KFDSIM_DIR"/{bo,ipc,dev/dri}
: >"$KFDSIM_DIR/dev/kfd"
put system_properties platform_oem 0 platform_id 0 platform_rev 0
echo 1 >"$topology/generation_id"
put_cpu
for ((node = 1; node <= KFDSIM_GPUS; node++)); do
    put_gpu "$node"
done
chmod a+rx "$KFDSIM_DIR" # Some tests change their user.
chmod -R a+rwX "$KFDSIM_DIR"/*

# By name, since LD_PRELOAD cannot hold a path with a space.
preload=libkfdsim_driver.so:libkfdsim_comgr_cache.so
((${KFDSIM_PREEMPT:-0} == 0)) || preload+=:libkfdsim_preempt.so
((${KFDSIM_EXIT_RACE:-0})) || preload+=:libkfdsim_exit_race.so
hip=("$releases/$release"/lib/libamdhip64.so.*.*)
export KFDSIM_COMGR_CACHE=$built/comgr-${hip[0]##*.so.}
export AMD_COMGR_CACHE=0 # comgr's own would be in the home folder.
mkdir -p "$KFDSIM_COMGR_CACHE"
# 5.2 and 6.0 ask for an executable stack, which a newer glibc does not grant in dlopen.
((KFDSIM_HIP > 600)) || export GLIBC_TUNABLES=glibc.rtld.execstack=2
# ROCr 6.1 sets a thread's affinity after starting it, and may abort if the thread is just ending.
((KFDSIM_HIP != 601)) || export HSA_OVERRIDE_CPU_AFFINITY_DEBUG=0

status=0
LD_PRELOAD=$preload${LD_PRELOAD:+:$LD_PRELOAD} \
    LD_LIBRARY_PATH=$built:$releases/$release/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    "$@" 9<&- || status=$?
if ((status == 77)); then
    echo "kfdsim: $1 skipped, but this machine has $KFDSIM_GPUS GPUs, so that is a failure" >&2
    status=1
fi
exit $status
