"""The ipccache command's usage, `info` and `bench`."""

import os
import re
import subprocess

from common import Case, program, strict_json

COMMANDS = ["info", "ps", "trim", "run", "bench"]
QUICK = ["bench", "--round", "1ms", "--threads", "2", "--handles", "3"]


class Usage(Case):
    def test_help_describes_every_command(self):
        overview = self.ipccache("--help").stdout.decode()
        for command in COMMANDS:
            self.assertRegex(overview, rf"\n  {command} ")
            output = self.ipccache(command, "--help").stdout.decode()
            self.assertTrue(output.startswith(f"usage: ipccache {command} "), output)
            self.assertEqual(self.ipccache("help", command).stdout.decode(), output)

    def test_version(self):
        self.assertRegex(self.ipccache("--version").stdout, rb"^ipccache \d+\.\d+\.\d+\n$")

    def test_a_mistake_is_named(self):
        for arguments, cause in [
            ([], "no command given"),
            (["frob"], "unknown command 'frob'"),
            (["\x1b[2J\n"], "unknown command '?[2J?'"),
            (["--frob"], "unknown option '--frob'"),
            (["info", "--frob"], "unknown option '--frob'"),
            (["info", "--json", "-xy"], "unknown option '-xy'"),
            (["info", "extra", "-x"], "unknown option '-x'"),
            (["info", "extra"], "unexpected argument 'extra'"),
            (["info", "--json", "--markdown"], "exclude each other"),
            (["bench", "--threads"], "--threads needs a value"),
            (["bench", "--threads", "0"], "--threads must be a number from 1 to 256, not '0'"),
            (["bench", "--threads=1,,2"], "not ''"),
            (["bench", "--handles", "1e3"], "not '1e3'"),
            (["bench", "--handles", ",".join("1" * 17)], "at most 16 numbers"),
            (["ps", "--timeout", "5"], "--timeout must be a time"),
            (["ps", "--timeout", "inf"], "--timeout must be a time"),
            (["trim"], "no PID given"),
            (["trim", "--", "-1"], "PID must be a number"),
            (["trim", "4294967297"], "PID must be a number"),
            (["trim", "12", "13"], "unexpected argument '13'"),
            (["run"], "no program given"),
            (["run", "--"], "no program given"),
        ]:
            with self.subTest(arguments):
                done = self.ipccache(*arguments, status=2)
                self.assertIn(cause, done.stderr.decode())
                self.assertIn("usage: ipccache ", done.stderr.decode())
                self.assertEqual(done.stdout, b"")

    def test_lost_output_is_a_failure(self):
        with open("/dev/full", "wb") as full:
            done = subprocess.run([program("CLI"), "--help"], stdout=full, stderr=subprocess.PIPE)
        self.assertEqual(done.returncode, 1)
        self.assertIn(b"cannot write the output", done.stderr)


class Info(Case):
    def info(self, **env):
        found = strict_json(self.ipccache("info", "--json", **env).stdout)
        return {backend["name"]: backend for backend in found["backends"]}, found["settings"]

    def test_lists_devices(self):
        self.use_double()
        backends, _ = self.info(DOUBLE_DEVICES="2")
        self.assertEqual(list(backends), ["host", "cuda", "hip", "ze", "hsa"])
        self.assertTrue(backends["host"]["available"] and backends["cuda"]["available"])
        devices = [(d["ordinal"], d["total_bytes"]) for d in backends["cuda"]["devices"]]
        self.assertEqual(devices, [(0, 16 << 30), (1, 16 << 30)])
        table = self.ipccache("info").stdout.decode()
        self.assertRegex(table, r"\ncuda +available +CUDA \d.*\n +device 0 .* free of 16 GiB\n")

    def test_says_whether_xpmem_maps_plain_memory(self):
        double = {"LD_LIBRARY_PATH": os.environ["TEST_XPMEM"], "DOUBLE_DIR": str(self.scratch)}
        self.assertIn("XPMEM maps plain memory", self.info(**double)[0]["host"]["detail"])
        backends, _ = self.info(**double, IPCCACHE_XPMEM="n")
        self.assertIn("no XPMEM: IPCCACHE_XPMEM is n", backends["host"]["detail"])

    def test_says_why_a_back_end_is_missing(self):
        self.use_double()
        backends, _ = self.info(CUDA_VISIBLE_DEVICES="")
        self.assertEqual((backends["cuda"]["available"], backends["cuda"]["devices"]), (False, []))
        self.assertIn("no device", backends["cuda"]["detail"])
        (self.scratch / "libcuda.so.1").write_text("damaged")
        table = self.ipccache("info", LD_LIBRARY_PATH=str(self.scratch)).stdout.decode()
        self.assertRegex(table, rf"\ncuda +missing +{re.escape(str(self.scratch))}/libcuda.so.1")

    def test_gives_each_setting_with_its_origin(self):
        _, settings = self.info(IPCCACHE_MAX_BYTES=" 4 gib")
        self.assertEqual(settings["MAX_BYTES"]["origin"], "environment")
        self.assertRegex(settings["MAX_BYTES"]["value"], r"^4 ?G")
        self.assertEqual(
            (settings["TRACK"]["value"], settings["TRACK"]["origin"]), ("y", "default")
        )

    def test_a_bad_setting_is_warned_of_once(self):
        done = self.ipccache("info", IPCCACHE_MAX_BYTES="1,5G")
        self.assertEqual(done.stderr.count(b"IPCCACHE_MAX_BYTES"), 1)
        self.assertRegex(done.stdout, rb"\nIPCCACHE_MAX_BYTES +inf +default\n")

    def test_a_value_stays_text(self):
        path = str(self.scratch / 'a"\\\x1b[2J\nb')
        self.assertEqual(self.info(IPCCACHE_DIR=path)[1]["DIR"]["value"], path)
        self.assert_harmless(self.ipccache("info", IPCCACHE_DIR=path).stdout)

    def test_markdown_has_every_setting_and_nothing_of_the_environment(self):
        output = self.ipccache("info", "--markdown").stdout
        self.assertEqual(self.ipccache("info", "--markdown", IPCCACHE_LOG="off").stdout, output)
        rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in output.decode().splitlines()]
        self.assertEqual({len(row) for row in rows}, {4})
        names = [f" `IPCCACHE_{name}` " for name in self.info()[1]]
        self.assertEqual([row[0] for row in rows[2:]], names)


class Bench(Case):
    def results(self, backend, **env):
        found = strict_json(self.ipccache(*QUICK, "--json", **env).stdout)
        self.assertEqual(found["backend"], backend)
        self.assertEqual(
            [(row["operation"], row["threads"], row["handles"]) for row in found["results"]],
            [(name, *shape) for name in ("hit", "miss", "export") for shape in ((2, 1), (1, 3))],
        )
        for row in found["results"]:
            self.assertGreater(min(row["descriptor_ns"], row["native_ns"]), 0)
        return found["results"]

    def test_beside_the_driver(self):
        self.use_double()
        self.assertTrue(all(row["driver_ns"] > 0 for row in self.results("cuda")))

    def test_host_memory_has_no_driver(self):
        rows = self.results("host", IPCCACHE_BACKEND="host")
        self.assertEqual({row["driver_ns"] for row in rows}, {None})

    def test_too_many_handles_are_left_out_with_the_cause(self):
        arguments = ["bench", "--round", "1ms", "--threads", "1", "--handles", "1000"]
        limited = ["sh", "-c", 'ulimit -n 512 && exec "$@"', "sh", program("CLI"), *arguments]
        done = self.execute(*limited, IPCCACHE_BACKEND="host")
        self.assertIn(b"ulimit -n", done.stderr)
        self.assertRegex(done.stdout, rb"\nhit +1 +1 +[\d.]+ .?s +[\d.]+ .?s +-\nhit +1 +1000 +- ")

    def test_a_missing_back_end_is_named(self):
        self.use_double()
        done = self.ipccache(*QUICK, status=1, IPCCACHE_BACKEND="cuda", CUDA_VISIBLE_DEVICES="")
        self.assertIn(b"the cuda back end is missing: no device", done.stderr)

    def test_the_api_comes_from_the_shared_library(self):
        self.assert_api_is_shared(program("CLI"))
