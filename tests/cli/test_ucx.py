"""That the benchmarks drive an installed UCX's cache, here on the CUDA double."""

from common import Case, program, strict_json


class Ucx(Case):
    def test_it_hits_and_keeps_freed_memory(self):
        self.use_double()
        del self.env["DOUBLE_VIOLATION_EXIT"]  # UCX's destructor calls the driver too late.
        path = self.scratch / "figures.json"
        self.execute(program("TARGETS"), "--quick", "--json", path, "hit", "regions", "cycles")
        figures = strict_json(path.read_bytes())["figures"]
        beside_ucx = [f for f in figures if f.get("peer") == "UCX" and f.get("threads", 1) == 1]
        ucx = {f["name"]: f["peer_value"] for f in beside_ucx}
        self.assertGreater(min(ucx["acquire + release"], ucx["export + acquire + release"]), 0)
        self.assertGreater(next(f["peer_value"] for f in figures if f["group"] == "regions"), 0)
        self.assertEqual(ucx["cycles with reclaim after a failure"], 1)
