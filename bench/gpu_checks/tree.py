"""Where the programs are: in a build folder, or in a pack that has been unpacked."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
DOUBLE_MIB = 32768  # Only what is written takes real memory.


@dataclass
class Suite:
    """A CTest test. It has no command if its program has not been built."""

    name: str
    command: list[str]
    env: dict[str, str]
    on_double: bool


@dataclass
class Tree:
    build: Path
    mpi: Path | None = None  # the prefix of Open MPI and UCX
    suites: list[Suite] = field(default_factory=list)
    libraries: Path | None = None  # what a pack brings that the machine may lack

    @property
    def cli(self) -> Path:
        return self.build / "bin/ipccache"

    @property
    def double(self) -> Path:
        return self.build / "tests/doubles/double_cuda"

    @property
    def mpi_job(self) -> Path:
        return self.build / "tests/mpi/mpi_job"

    @property
    def ucx_hooks(self) -> Path:
        return self.build / "tests/mpi/ucx_hooks"

    @property
    def stress(self) -> Path:
        return self.build / "tests/stress/stress"

    @property
    def targets(self) -> Path:
        return self.build / "bench/ipccache_targets"

    @property
    def baseline(self) -> Path:
        """Has release 1.0's library in old/, and today's without assertions in new/."""
        return self.build / "baseline"

    def wrapper(self, preloaded: bool) -> list[str | Path]:
        return [self.cli, "run", "--"] if preloaded else []

    def environment(self, scratch: Path, on_double: bool, more: dict[str, str]) -> dict[str, str]:
        """This process's, without the settings that would change a result."""
        settings = ("IPCCACHE_", "DOUBLE_", "STRESS_", "UCX_", "OMPI_", "OPAL_", "PRTE_", "PMIX_")
        env = {name: text for name, text in os.environ.items() if not name.startswith(settings)}
        env["IPCCACHE_DIR"] = str(scratch / "ipccache")
        if on_double:
            env.pop("CUDA_VISIBLE_DEVICES", None)
            env["DOUBLE_DIR"] = str(scratch / "double")
        folders = [
            more.get("LD_LIBRARY_PATH"),
            self.double if on_double else None,
            env.get("LD_LIBRARY_PATH"),
            self.libraries,
        ]
        path = ":".join(str(folder) for folder in folders if folder)
        return env | more | ({"LD_LIBRARY_PATH": path} if path else {})


def cuda_suites(build: Path) -> list[Suite]:
    """The tests that need an NVIDIA card, and those of their kind on the double."""
    # From another folder, since even a listing replaces the log of a run that is under way.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "CTestTestfile.cmake").write_text(f"subdirs([=[{build}]=])\n")
        listing = subprocess.check_output(["ctest", "--show-only=json-v1"], cwd=folder)
    suites = []
    for test in json.loads(listing)["tests"]:
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", [])}
        labels = set(properties.get("LABELS", []))
        on_card = "gpu" in labels and not labels & {"hip", "ze", "stress"}
        on_double = {"cuda", "double"} <= labels and bool(labels & {"conformance", "dropin"})
        if on_card or on_double:
            env = dict(item.split("=", 1) for item in properties.get("ENVIRONMENT", []))
            suites.append(Suite(test["name"], test.get("command", []), env, on_double))
    return suites


def from_build(folder: Path) -> Tree:
    cache = (folder / "CMakeCache.txt").read_text()

    def entry(name: str) -> str:
        found = re.search(rf"^{name}:\w+=(/.*)$", cache, re.MULTILINE)
        return found[1] if found else ""

    # As CMake spells it, which is how the programs have it in them.
    build, mpi = Path(entry("CMAKE_CACHEFILE_DIR")), entry("IPCCACHE_CUDA_MPI")
    if build.resolve() != folder.resolve():
        raise ValueError(f"{folder} was built as {build}; to move a build, use ./dev gpu pack")
    return Tree(build, Path(mpi) if mpi else None, cuda_suites(build))
