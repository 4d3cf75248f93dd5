"""Runs the plain scenarios on bare HIP and under `ipccache run`, each on a machine of its own.

On bare HIP a scenario must pass, unless FAULTS lists it: then it must fail in the way listed.
Under `ipccache run` it must pass, unless it is a fault that the library does not cure.
"""

import argparse
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple, Optional

EXIT_SKIPPED = 77


class Fault(NamedTuple):
    """What a release does wrong with no library in the process."""

    scenario: str
    variants: str
    # Part of the check that fails. None is for a race, which may pass, so it is not run bare.
    check: Optional[str]
    cured: bool


NO_VMM = "rocm52 rocm60 rocm61"
RELEASES_63_64 = "rocm63 rocm63_dmabuf rocm64 rocm64_dmabuf"
DMABUF_63_64 = "rocm63_dmabuf rocm64_dmabuf"
LEAKING_CLOSE = "rocm60 rocm61 rocm72"

FAULTS = [
    # A close unmaps before it forgets the address, which the other thread's open is then given.
    Fault("two_threads_open_and_close_a_buffer_each", RELEASES_63_64, None, cured=True),
    # ROCr never returns from these two.
    Fault("an_allocation_of_two_gib_opens", DMABUF_63_64, "holder_try_open", cured=True),
    Fault(
        "a_handle_of_freed_memory_does_not_open",
        f"{DMABUF_63_64} rocm72",
        "holder_try_open",
        cured=False,
    ),
    # A free clears the token of the whole block.
    Fault(
        "a_small_allocation_opens_after_its_neighbour_is_freed",
        "rocm72",
        "holder_try_open",
        cured=True,
    ),
    Fault(
        "an_import_is_copied_on_a_stream_of_the_other_device",
        "rocm52",
        "hipMemcpyAsync",
        cured=False,
    ),
    # 7.2 imports a dma-buf into the render node on both sides, and closes neither GEM handle.
    Fault("exported_memory_comes_back_when_it_is_freed", "rocm72", "vram_used", cured=True),
    Fault("memory_comes_back_after_a_close_and_a_free", LEAKING_CLOSE, "vram_used", cured=True),
    Fault(
        "memory_comes_back_after_a_close_and_its_owners_death",
        LEAKING_CLOSE,
        "vram_used",
        cured=True,
    ),
    Fault("an_open_and_a_close_leave_no_fd", "rocm61", "count_fds", cured=True),
    Fault("an_imported_vmm_chunk_comes_back", RELEASES_63_64, "vram_used", cured=False),
    Fault("an_imported_vmm_chunk_comes_back", NO_VMM, "hipMemCreate", cured=False),
    Fault("a_vmm_chunk_comes_back", NO_VMM, "hipMemCreate", cured=False),
]


class Runner:
    def __init__(self, build, variant):
        self.variant = variant
        self.launcher = [build / "kfdsim", variant]
        self.program = build / "tests/rocm" / f"plain_{variant.partition('_')[0]}"
        self.preload = [build / "bin/ipccache", "run", "--"]
        self.failures = 0

    def start(self, *command):
        return subprocess.run(
            [*self.launcher, *command], capture_output=True, text=True, check=False
        )

    def scenarios(self):
        """Each one's kind by its name. Exits as the launcher does if the release is missing."""
        result = self.start(self.program)
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="")
            sys.exit(EXIT_SKIPPED if result.returncode == EXIT_SKIPPED else 1)
        return dict(line.split() for line in result.stdout.splitlines())

    def report(self, title, result, as_expected):
        """In cmocka's layout, from which CI picks the failures."""
        print(f"[ RUN      ] {title}")
        if not as_expected:
            self.failures += 1
            print(f"{result.stdout}{result.stderr}exit status {result.returncode}")
        print(f"[ {'      OK' if as_expected else ' FAILED '} ] {title}", flush=True)

    def expect_pass(self, title, *command):
        result = self.start(*command)
        self.report(title, result, result.returncode == 0)

    def expect_fault(self, fault):
        result = self.start(self.program, fault.scenario, fault.check)
        title = f"{fault.scenario}, bare, fails at '{fault.check}'"
        self.report(title, result, result.returncode != 0 and fault.check in result.stderr)

    def run(self, name, kind):
        listed = (f for f in FAULTS if f.scenario == name and self.variant in f.variants.split())
        fault = next(listed, None)
        if not fault:
            self.expect_pass(f"{name}, bare", self.program, name)
        elif fault.check:
            self.expect_fault(fault)
        if kind != "fact" and (not fault or fault.cured):
            self.expect_pass(f"{name}, under ipccache run", *self.preload, self.program, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="such as build/rocm")
    parser.add_argument("variant", help="such as rocm63_dmabuf")
    parser.add_argument("pattern", nargs="?", default="*", help="of the scenarios' names")
    parser.add_argument("--races", action="store_true", help="only the scenarios that are races")
    options = parser.parse_args()

    runner = Runner(options.build.resolve(), options.variant)
    kinds = runner.scenarios()
    unknown = {fault.scenario for fault in FAULTS} - kinds.keys()
    if unknown:
        sys.exit(f"FAULTS lists what is no scenario: {', '.join(sorted(unknown))}")
    chosen = [
        name
        for name, kind in kinds.items()
        if fnmatch(name, options.pattern) and (kind == "race" or not options.races)
    ]
    if not chosen:
        sys.exit("no scenario matches")
    for name in chosen:
        runner.run(name, kinds[name])
    if runner.failures:
        sys.exit(f"{runner.failures} runs did not end as expected")


if __name__ == "__main__":
    main()
