"""`ipccache run`."""

import shutil

from common import Case, program

SHOW = ["sh", "-c", 'echo "$LD_PRELOAD" && grep -o "/.*" /proc/$$/maps']


class Run(Case):
    def loaded(self, command=None, **env):
        """LD_PRELOAD as the program sees it, and the files that it has mapped."""
        done = self.execute(command or program("CLI"), "run", "--", *SHOW, **env)
        self.assertEqual(done.stderr, b"")
        variable, *files = done.stdout.decode().splitlines()
        return variable, files

    def move(self, name):
        """Copies the command and the libraries, and gives the new places of both."""
        top = self.scratch / name
        (top / "bin").mkdir(parents=True)
        libraries = top / program("PRELOAD").parent.relative_to(program("CLI").parent.parent)
        only_shared = shutil.ignore_patterns("*.a")
        shutil.copytree(program("PRELOAD").parent, libraries, symlinks=True, ignore=only_shared)
        return shutil.copy(program("CLI"), top / "bin"), libraries / program("PRELOAD").name

    def test_preloads_the_library_of_the_build_tree(self):
        self.assertIn(str(program("PRELOAD").resolve()), self.loaded()[1])

    def test_keeps_what_is_preloaded_already(self):
        variable, files = self.loaded(LD_PRELOAD="libm.so.6 libc.so.6")
        self.assertEqual(variable, f"libm.so.6 libc.so.6:{program('PRELOAD').resolve()}")
        self.assertTrue(any("/libm" in file for file in files))

    def test_adds_itself_once(self):
        output = self.ipccache("run", program("CLI"), "run", *SHOW).stdout.decode()
        self.assertEqual(output.splitlines()[0], str(program("PRELOAD").resolve()))

    def test_follows_a_move_and_a_link(self):
        for name in "plain", "with space":
            command, preload = self.move(name)
            link = self.scratch / f"link to {name}"
            link.symlink_to(command)
            self.assertIn(str(preload), self.loaded(link)[1])

    def test_a_missing_library_is_named(self):
        command, preload = self.move("partial")
        preload.unlink()
        self.assertIn(
            str(preload).encode(), self.execute(command, "run", "true", status=125).stderr
        )

    def test_arguments_and_status_pass_through(self):
        words = ["--help", "a b", "$(id)", "", "--"]
        done = self.ipccache("run", "sh", "-c", 'printf "%s," "$@"; exit 7', "sh", *words, status=7)
        self.assertEqual(done.stdout.decode(), ",".join(words) + ",")

    def test_a_program_that_cannot_start_is_named(self):
        absent = self.scratch / "absent"
        self.assertIn(str(absent).encode(), self.ipccache("run", absent, status=127).stderr)
        self.ipccache("run", self.scratch, status=126)
