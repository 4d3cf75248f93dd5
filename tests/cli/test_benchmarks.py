"""That the benchmarks run and report. No time is judged here."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

from common import Case, program, strict_json

PLOT = Path(__file__).resolve().parents[2] / "bench" / "plot.py"
LIBRARIES = program("LIBRARIES")
HIP_GROUPS = ["hip", "views"]
SVG = "{http://www.w3.org/2000/svg}"


class Benchmarks(Case):
    def setUp(self):
        super().setUp()
        self.json, self.svg = self.scratch / "figures.json", self.scratch / "plot.svg"

    def targets(self, *arguments, **options):
        return self.execute(program("TARGETS"), "--no-ucx", *arguments, **options)

    def test_every_group_runs_on_the_double(self):
        self.use_double()
        self.targets("--quick", "--json", self.json, "--old", LIBRARIES, "--new", LIBRARIES)
        figures = strict_json(self.json.read_bytes())["figures"]
        groups = re.findall(r"^  ([a-z]+)  ", self.targets("--help").stdout.decode(), re.MULTILINE)
        measured = {figure["group"] for figure in figures if figure["value"] is not None}
        self.assertEqual(measured, set(groups) - set(HIP_GROUPS))
        self.assertEqual({figure.get("verdict") for figure in figures}, {None})
        self.execute(sys.executable, PLOT, self.json, self.svg)

    def test_the_hip_groups_run_on_the_hip_double(self):
        self.use_double()
        folder = program("HIP_DOUBLE").parent
        arguments = ["--quick", "--json", self.json, *HIP_GROUPS]
        self.targets(*arguments, IPCCACHE_BACKEND="hip", LD_LIBRARY_PATH=str(folder))
        figures = strict_json(self.json.read_bytes())["figures"]
        self.assertEqual({figure["group"] for figure in figures}, set(HIP_GROUPS))
        mappings = next(figure for figure in figures if figure["name"] == "their mappings")
        self.assertEqual(mappings["value"], 1)

    def test_a_group_that_needs_a_gpu_is_skipped(self):
        output = self.targets("hit", IPCCACHE_BACKEND="host").stdout
        self.assertIn(b"hit: skipped, it needs a GPU", output)

    def test_misses_are_not_passed_off_as_hits(self):
        done = self.targets("--quick", "host", status=1, IPCCACHE_ENABLE="n")
        self.assertIn(b"not hits", done.stderr)
        self.assertIn(b"FAILED", done.stdout)

    def test_a_build_is_not_compared_with_itself_by_mistake(self):
        arguments = "--quick", "--old", self.scratch, "--new", LIBRARIES, "baseline"
        done = self.targets(*arguments, status=1, IPCCACHE_BACKEND="host")
        self.assertIn(b"no libipccache.so.1 was loaded from", done.stderr)

    def test_the_api_comes_from_the_shared_library(self):
        self.assert_api_is_shared(program("TARGETS"))

    def test_the_program_loads_on_the_release_that_it_is_compared_with(self):
        needed = self.execute(program("NM"), "--dynamic", program("TARGETS")).stdout
        self.assertEqual(set(re.findall(rb"@IPCCACHE_[\d.]+", needed)), {b"@IPCCACHE_1.0"})

    def test_an_unknown_group_is_named(self):
        self.assertIn(b"unknown group 'frob'", self.targets("frob", status=2).stderr)

    def test_the_plot_has_a_curve_for_each_cache(self):
        figures = [
            {
                "name": "hit by threads",
                "threads": n,
                "value": 20,
                "peer": peer,
                "peer_value": ns * n,
            }
            for peer, ns in (("UCX", 1000), ("a<b&c", 50))
            for n in (1, 2, 4)
        ]
        machine = {"device": "</svg>", "runtime": "1.0", "cpus": 4}
        self.json.write_text(json.dumps({**machine, "figures": figures}))
        self.execute(sys.executable, PLOT, self.json, self.svg)
        svg = ElementTree.parse(self.svg)
        self.assertEqual(
            [len(c.get("points").split()) for c in svg.iter(SVG + "polyline")], [3] * 3
        )
        labels = [text.text for text in svg.iter(SVG + "text")][-3:]
        self.assertEqual(labels, ["UCX: 4 \u00b5s", "a<b&c: 200 ns", "libipccache: 20 ns"])

    def test_the_plot_refuses_other_json(self):
        for content in "{", "[]", '{"figures": []}':
            self.json.write_text(content)
            done = self.execute(sys.executable, PLOT, self.json, self.svg, status=1)
            self.assertRegex(done.stderr, rb"^plot.py: .*figures.json")
            self.assertFalse(self.svg.exists())
