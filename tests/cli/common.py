"""What the tests of the programs share: a private environment, strict JSON, and waiting."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

DEADLINE = 100


def strict_json(data):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)


def program(variable):
    """A file of the build, which CMake names in the environment."""
    return Path(os.environ["TEST_" + variable])


class Case(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name).resolve()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("IPCCACHE_")}
        self.env["IPCCACHE_DIR"] = str(self.scratch / "dir")
        # Or each of the many processes would pause for a second at exit.
        self.env["TSAN_OPTIONS"] = self.env.get("TSAN_OPTIONS", "") + " atexit_sleep_ms=0"

    def use_double(self):
        self.env["LD_LIBRARY_PATH"] = str(program("DOUBLE").parent)
        self.env["DOUBLE_DIR"] = str(self.scratch / "double")
        self.env["DOUBLE_DEVICE_MIB"] = "16384"
        self.env["DOUBLE_VIOLATION_EXIT"] = "99"

    def execute(self, *command, status=0, **env):
        done = subprocess.run(
            command, env={**self.env, **env}, capture_output=True, timeout=DEADLINE, check=False
        )
        self.assertEqual(done.returncode, status, (done.stdout + done.stderr).decode("latin-1"))
        return done

    def ipccache(self, *arguments, **options):
        return self.execute(program("CLI"), *arguments, **options)

    def eventually(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def assert_harmless(self, output):
        """It is UTF-8, and nothing in it can steer a terminal."""
        for line in output.decode("utf-8").split("\n"):
            self.assertTrue(line.isprintable(), repr(line))

    def assert_api_is_shared(self, path):
        """A copy inside the program would be faster than what a user gets."""
        defined = self.execute(program("NM"), "--defined-only", path).stdout
        self.assertIn(b" main\n", defined)
        self.assertNotRegex(defined, rb" (ipc_handle|ipccache)_(?!dlopen)\w+\n")
