"""What `ipccache run` sets for the MPI runtimes, and what it says that it would."""

from common import Case, program

OPEN_MPI = "OMPI_MCA_rcache_rgpusm_leave_pinned"
MPICH = "MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE"
HIP = "DEBUG_CLR_BATCH_CPU_SYNC_SIZE"


class Runtimes(Case):
    def setUp(self):
        super().setUp()
        self.env["PMIX_RANK"] = "0"

    def run_it(self, *words, **env):
        return self.execute(program("CLI"), "run", *words, HOME=str(self.scratch), **env)

    def value(self, variable, *command, **env):
        """The variable as a program sees it, or None."""
        lines = self.run_it(*command, "env", **env).stdout.decode().splitlines()
        return dict(line.partition("=")[::2] for line in lines).get(variable)

    def explained(self, runtime, **env):
        """The two lines about a runtime."""
        lines = self.run_it("--explain", **env).stdout.decode().splitlines()
        at = next(i for i, line in enumerate(lines) if line.startswith(f"{runtime}: "))
        return " ".join(lines[at : at + 2])

    def with_library(self, library):
        """The start of a command that also loads a library, as if it were linked with it."""
        return "sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$0" exec "$@"', str(program(library))

    def mpich_value(self, version, library="MPICH", **env):
        return self.value(MPICH, *self.with_library(library), MPICH_DOUBLE_VERSION=version, **env)

    def test_sets_what_it_explains(self):
        for runtime, variable in ("Open MPI", OPEN_MPI), ("HIP", HIP):
            self.assertEqual(self.value(variable), "0")
            self.assertRegex(self.explained(runtime), f"set {variable}=0 .* because .")
        self.assertIn("1.22.0", self.explained("UCX"))
        self.assertIsNone(self.value("UCX_CUDA_IPC_CACHE"))
        self.assertIsNone(self.value(MPICH))

    def test_a_launcher_gets_no_variable_to_pass_on_to_other_nodes(self):
        del self.env["PMIX_RANK"]
        self.assertIsNone(self.value(OPEN_MPI))

    def test_explaining_runs_nothing(self):
        output = self.run_it("--explain", "--", "touch", self.scratch / "ran").stdout.decode()
        self.assertRegex(output, r"^LD_PRELOAD=/.*libipccache_preload\.so\n  because")
        self.assertFalse((self.scratch / "ran").exists())

    def test_the_users_variable_wins(self):
        self.assertEqual(self.value(OPEN_MPI, **{OPEN_MPI: "1"}), "1")
        self.assertEqual(self.value(HIP, **{HIP: "8"}), "8")
        self.assertIsNone(self.value(OPEN_MPI, OMPI_MCA_rcache_rgpusm_rcache_size_limit="4096"))
        self.assertIn("left alone", self.explained("UCX", UCX_CUDA_IPC_CACHE="y"))
        self.assertIn("left alone", self.explained("UCX", UCX_CUDA_IPC_CACHE_MAX_SIZE="1G"))
        for off in "n", "NO", " off\r", "0":
            self.assertIn("nothing more to set", self.explained("UCX", UCX_CUDA_IPC_CACHE=off))

    def test_the_users_file_wins(self):
        (self.scratch / ".openmpi").mkdir()
        file = self.scratch / ".openmpi/mca-params.conf"
        file.write_text("# rcache_rgpusm_leave_pinned = 1\nbtl = self\n")
        self.assertEqual(self.value(OPEN_MPI), "0")
        file.write_bytes(b"\xef\xbb\xbf rcache_rgpusm_leave_pinned = 1 # fast\r\n")
        self.assertIsNone(self.value(OPEN_MPI))
        self.assertRegex(self.explained("Open MPI"), f"left alone .*=1 is set in {file}")
        (self.scratch / "ucx.conf").write_text("UCX_CUDA_IPC_CACHE=n\nUCX_CUDA_IPC_CACHE=y")
        self.assertIn("left alone", self.explained("UCX"))

    def test_a_value_stays_text(self):
        self.assertIn("=?[2Jy is set", self.explained("UCX", UCX_CUDA_IPC_CACHE="\x1b[2Jy"))

    def test_no_cache_is_turned_off_while_ours_is(self):
        for env in {"IPCCACHE_ENABLE": "No"}, {"IPCCACHE_BACKEND": "host"}:
            self.assertIsNone(self.value(OPEN_MPI, **env))
            self.assertIn("left alone", self.explained("UCX", **env))

    def test_ucx_keeps_its_rocm_cache_unless_the_hsa_back_end_may_serve(self):
        for env in {}, {"IPCCACHE_BACKEND": "hsa"}:
            self.assertIn("CACHE_IPC_HANDLES off", self.explained("UCX on ROCm", **env))
        for env in {"IPCCACHE_BACKEND": "hip"}, {"UCX_ROCM_IPC_CACHE_IPC_HANDLES": "y"}:
            self.assertIn("left alone", self.explained("UCX on ROCm", **env))

    def test_mpich_gets_the_value_that_its_release_takes(self):
        for version, value in {
            "MPICH Version:\t3.4.3": None,
            "MPICH Version:\t4.0.2": "0",
            "MPICH Version:      4.1.3": "0",
            "MPICH Version:      4.2.0": "disabled",
            "MPICH Version:      5.0.1": "disabled",
            "MPICH Version:      5.1.0": None,
            "MVAPICH Version:\t4.0": None,
        }.items():
            self.assertEqual(self.mpich_value(version), value, version)

    def test_mpich_is_left_alone_without_cuda_or_hip_and_as_the_user_set_it(self):
        version = "MPICH Version: 4.3.2"
        self.assertIsNone(self.mpich_value(version, "MPICH_WITHOUT_GPU"))
        self.assertIsNone(self.mpich_value(version, MPICH_CH4_IPC_GPU_HANDLE_CACHE="generic"))
        self.assertEqual(self.mpich_value(version, **{MPICH: "generic"}), "generic")

    def test_an_unknown_ucx_gets_its_calls_back_with_one_warning(self):
        command = *self.with_library("OTHER_UCX"), "env", "-i", "true"
        done = self.run_it(*command)
        self.assertEqual(done.stdout, b"map 1 2 3 5 5 6 7\nit gave -7\nunmap 7 6 5 4 3 2 1\n")
        self.assertRegex(done.stderr, rb"^.*UCX 1\.99\.0 keeps its own cache.*_CACHE=n.*\n$")
        self.assertEqual(self.run_it(*command, UCX_CUDA_IPC_CACHE="n").stderr, b"")
