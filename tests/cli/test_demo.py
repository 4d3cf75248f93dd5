"""examples/demo.c."""

from common import Case, program


class Demo(Case):
    def check(self, memory, **env):
        done = self.execute(program("DEMO"), **env)
        self.assertEqual(done.stderr, b"")
        self.assertRegex(
            done.stdout.decode(),
            rf"(?s)4 MiB of {memory}.*without the cache.*200 times, 200 mapped anew"
            r".*with the cache.* 0 mapped anew.*contents are right.*freed it\n$",
        )

    def test_on_the_gpu(self):
        self.use_double()
        self.check("CUDA device memory")

    def test_without_a_gpu(self):
        self.check("host memory", CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="-1")
