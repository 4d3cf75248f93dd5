"""That `./dev gpu` packs, runs, reports and cleans up, here on the CUDA double."""

import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from process import Process, Result
from tree import SOURCE

BUILD = Path(os.environ["TEST_BUILD"])
DEADLINE_SECONDS = 400


class GpuChecks(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def gpu(self, tree, *arguments, status=0, **env):
        done = subprocess.run(
            [SOURCE / "dev", "gpu", tree, "--logs", "logs", *arguments],
            cwd=self.scratch,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        logs = "".join(log.read_text() for log in self.scratch.glob("logs/*.log"))
        self.assertEqual(done.returncode, status, logs + done.stdout)
        return done.stdout

    def test_a_pack_runs_each_part_without_the_folders_that_it_came_from(self):
        archive = self.scratch / "pack.tar"
        subprocess.run(
            [sys.executable, "-B", SOURCE / "bench/gpu_checks/pack.py", BUILD, archive], check=True
        )
        parts = "mpi:hooks,ucx", "torch", "suites:preload_driver", "targets:hit", "stress"
        # The loader then names each file that a process loads.
        loaded = self.scratch / "loaded"
        debug = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(loaded)}
        output = self.gpu("./pack.tar", "--double", "--seeds=1", *parts, **debug)

        self.assertIn("ON A TEST DOUBLE", output)
        for row in (
            r"mpi: UCX's memory hooks +8 events +8 events .* ok",
            r"mpi: ucx, pinned of 8 GiB freed +8192 MiB .* ok",
            r"mpi: ucx, a 256 KiB message .* not judged",
            r"torch: pipeline .* skipped",
            r"suites: \w+ +\d+ passed.* ok",
            r"targets: hit +\d+ figures.* not judged",
            r"stress: .* 0 of 1 failed .* ok",
        ):
            self.assertRegex(output, row + "\n")
        self.assertIn((self.scratch / "logs/table.txt").read_text(), output)
        texts = [file.read_text(errors="replace") for file in self.scratch.glob("loaded.*")]
        libraries = set(re.findall(r"calling init: (.*)", "".join(texts)))
        self.assertIn("libuct_cuda.so.0", {Path(library).name for library in libraries})
        origins = BUILD.resolve(), Path(os.environ["TEST_MPI"]).resolve()
        for library in libraries:
            self.assertFalse(any(map(Path(library).resolve().is_relative_to, origins)), library)

    def test_a_failed_check_gives_a_row_and_status_1_and_the_rest_still_run(self):
        # The stress test rejects this folder, and the hooks' program has no use for one.
        parts = "stress", "mpi:hooks"
        output = self.gpu(BUILD, "--double", *parts, status=1, TMPDIR="/nonexistent")
        self.assertRegex(output, r"stress: .* 2 of 2 failed .* FAILED\n")
        self.assertRegex(output, r"mpi: UCX's memory hooks .* ok\n")
        self.assertIn("mkdtemp", (self.scratch / "logs/stress.log").read_text())

    def test_without_a_card_it_gives_77_and_the_reason(self):
        self.assertIn("no NVIDIA card", self.gpu(BUILD, status=77, CUDA_VISIBLE_DEVICES="-1"))

    def test_a_double_is_not_taken_for_a_card(self):
        folder = str(BUILD / "tests/doubles/double_cuda")
        self.assertIn("is a test double", self.gpu(BUILD, status=77, LD_LIBRARY_PATH=folder))

    def test_an_unknown_part_or_item_is_named(self):
        self.assertIn("no part 'frob'", self.gpu(BUILD, "frob", status=2))
        self.assertIn("mpi has no 'frob'", self.gpu(BUILD, "mpi:ucx,frob", status=2))

    def test_figures_are_read_after_a_warning_that_ends_with_a_nul(self):
        output = '-----\n\0{"scenario": "free"}\nnot {"a": "report"}\n'
        self.assertEqual(Result(0, output, 1).objects(), [{"scenario": "free"}])

    def test_a_program_that_is_out_of_time_is_killed_with_its_other_process_groups(self):
        command = ["bash", "-c", "set -m; sleep 1000 & echo started; wait"]
        process = Process(command, os.environ, self.scratch / "output", DEADLINE_SECONDS)
        while not process.output.read_text() and not process.is_over():
            time.sleep(0.01)
        self.assertEqual(len({os.getpgid(pid) for pid in process.members()}), 2)
        process.limit = 0
        self.assertIsNone(process.wait().status)
        self.assertEqual(process.members(), [])
