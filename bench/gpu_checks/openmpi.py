"""How to start tests/mpi's programs under an unmodified Open MPI, within this machine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tree import DOUBLE_MIB, Tree

COMMON = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_opal_cuda_support": "true",  # conda-forge's build has it off by default
    "OMPI_MCA_coll_ucc_enable": "0",
    "PMIX_MCA_gds": "hash",
    # The ranks reach mpirun over loopback, and each other through shared memory.
    "PRTE_MCA_plm_ssh_agent": "false",
    "FI_PROVIDER": "shm",
    "UCX_TLS": "self,posix,cuda_copy,cuda_ipc",
    "UCX_WARN_UNUSED_ENV_VARS": "n",
    "UCX_HANDLE_ERRORS": "none",
    "IPCCACHE_STATS": "y",
    "DOUBLE_DEVICES": "1",
    "DOUBLE_DEVICE_MIB": str(DOUBLE_MIB),
}

TRANSPORTS = {
    "ucx": {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_osc": "ucx",
        "OMPI_MCA_btl": "self",
        # Otherwise Open MPI takes UCX only on a machine with InfiniBand.
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "OMPI_MCA_opal_common_ucx_tls": "any",
        "OMPI_MCA_opal_common_ucx_devices": "any",
        # The receiver maps the sender's buffer, whatever links the GPU has.
        "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on",
        "UCX_RNDV_SCHEME": "get_zcopy",
    },
    "smcuda": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,smcuda", "OMPI_MCA_osc": "^ucx"},
}

# The scenarios of tests/mpi/data.c. Open MPI cannot make a window over smcuda.
DATA_SCENARIOS = {
    "ucx": ("offsets", "reuse", "fork", "self", "window", "vmm", "pool"),
    "smcuda": ("offsets", "reuse", "fork", "self", "vmm", "pool"),
}


def settings(tree: Tree, transport: str) -> dict[str, str]:
    """The tree's libraries come before those of any MPI that the machine has."""
    assert tree.mpi
    return COMMON | TRANSPORTS[transport] | {"LD_LIBRARY_PATH": str(tree.mpi / "lib")}


def command(tree: Tree, preloaded: bool, bound: bool, arguments: Sequence[str]) -> list[str | Path]:
    """A rank that is not bound to a core shares the cores with whatever else runs."""
    assert tree.mpi
    placing = ["--bind-to", "core:overload-allowed:if-supported"]
    if not bound:
        placing = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    mpirun: list[str | Path] = [tree.mpi / "bin/mpirun", "-n", "2", "--oversubscribe", *placing]
    return [*mpirun, *tree.wrapper(preloaded), tree.mpi_job, *arguments]
