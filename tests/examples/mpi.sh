#!/usr/bin/env bash
# mpi.sh MPIRUN PROGRAM host|double|gpu  Runs the MPI example, and checks how each message went.
set -euo pipefail
mpirun=$1 program=$2 kind=$3 memory=CUDA
[[ $kind != host ]] || memory=host

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export IPCCACHE_DIR=$scratch/ipc DOUBLE_DIR=$scratch/double DOUBLE_VIOLATION_EXIT=9

# One machine with few cores: shared memory and loopback only, and no spinning where it can be told.
export HYDRA_LAUNCHER=fork HYDRA_IFACE=lo UCX_TLS=self,sm FI_PROVIDER=tcp FI_TCP_IFACE=lo
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo \
    OMPI_MCA_plm_rsh_agent=false OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1 \
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_orte_tmpdir_base=$scratch \
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# job LAST_RANKS_SETTING COUNTS...  Runs 3 ranks. Each pattern has three COUNTS: messages by
# descriptor, mappings, and plain messages.
job() {
    local output
    echo "== rank 2 with $1"
    output=$("$mpirun" -n 2 "$program" : -n 1 env "$1" "$program")
    if [[ $kind == gpu && $output != *"on CUDA memory"* ]]; then
        echo "skipped: no CUDA device"
        exit 77
    fi
    diff - <(echo "$output") <<END
3 ranks, on $memory memory
$(printf '%s is right: %s messages by descriptor through %s mappings, %s plain\n' \
        ping-pong "${@:2:3}" "halo exchange" "${@:5:3}" all-to-all "${@:8:3}")
END
}

all_share=(8 8 0 24 6 0 36 6 0)
one_apart=(8 8 0 8 2 16 20 2 16)
job IPCCACHE_ENABLE=y "${all_share[@]}"
case $kind in
host)
    job IPCCACHE_DIR="$scratch/container" "${one_apart[@]}"
    # It can export nothing, not even to itself.
    job IPCCACHE_TRACK=n 8 8 0 8 2 16 16 2 20
    ;;
double)
    job CUDA_VISIBLE_DEVICES=2 "${one_apart[@]}" # a device with no path to the others'
    ;;
esac
