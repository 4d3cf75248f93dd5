"""The MPI ping-pong with the cache on and off, beside a CUDA-aware Open MPI over UCX.

With that Open MPI in PREFIX (conda-forge's will do):

    PKG_CONFIG_PATH=PREFIX/lib/pkgconfig cmake -B build/mpi
    cmake --build build/mpi --target pingpong_openmpi
    python3 bench/mpi/compare.py --mpirun PREFIX/bin/mpirun build/mpi/bench/pingpong_openmpi

The routes are separate jobs that take turns. Both ranks use the first GPU, so each time includes
its switch between processes. Exits 1 if a target is missed, and 77 without a GPU.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import Any

SAVING_US = 50
VERDICT = {True: "met", False: "MISSED"}
ROUTES = {"cached": ("descriptor", "y"), "uncached": ("descriptor", "n"), "peer": ("mpi", "y")}
# One node. Open MPI passes over UCX where there is no InfiniBand unless it is told otherwise.
OPEN_MPI = {
    "OMPI_MCA_opal_cuda_support": "true",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "UCX_TLS": "self,sm,cuda_copy,cuda_ipc",
}


def run(options: argparse.Namespace, route: str) -> Any:
    how, enable = ROUTES[route]
    command = [options.mpirun, "-n", "2", options.program, how, str(options.trips)]
    environment = {**OPEN_MPI, **os.environ, "IPCCACHE_ENABLE": enable}
    job = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    lines = [line for line in job.stdout.splitlines() if line.startswith("{")]
    if job.returncode != 0 or not lines:
        sys.exit(f"the {route} job failed with status {job.returncode}:\n{job.stdout}")
    return json.loads(lines[0])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("--mpirun", default="mpirun")
    parser.add_argument("--trips", type=int, default=100, help="round trips for each size")
    parser.add_argument("--jobs", type=int, default=3, help="for each route; the median counts")
    options = parser.parse_args()

    results: dict[str, list[Any]] = {route: [] for route in ROUTES}
    for _ in range(options.jobs):
        for route, jobs in results.items():
            jobs.append(run(options, route))
            if jobs[-1]["memory"] != "CUDA":
                print("skipped: no CUDA device")
                return 77
    for route, jobs in results.items():
        print(f"{route}: rank 0 read {jobs[0]['read']} descriptors with {jobs[0]['opens']} opens")

    print(f"us a message; targets: the cache saves {SAVING_US}, and is no slower than the peer")
    print(f"{'KiB':>6}{'cached':>9}{'uncached':>9}{'peer':>9}{'saved':>9}{'of peer':>16}")
    met = True
    for size in results["cached"][0]["message_us"]:
        cached, uncached, peer = (
            statistics.median(job["message_us"][size] for job in jobs) for jobs in results.values()
        )
        saved = uncached - cached
        saves, keeps_up = saved >= SAVING_US, cached <= peer
        met &= saves and keeps_up
        print(
            f"{int(size) >> 10:6}{cached:9.1f}{uncached:9.1f}{peer:9.1f}"
            f"{saved:9.1f} {VERDICT[saves]:6}{cached / peer:9.3f} {VERDICT[keeps_up]}"
        )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
