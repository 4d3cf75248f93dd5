"""`ipccache ps` on device memory: on the CUDA double, or with TEST_ON_GPU=1 on a real GPU."""

import os
import subprocess
import sys

from actors import MIB, Actors

ON_GPU = bool(os.environ.get("TEST_ON_GPU"))
BLOCK = 2 * MIB
DOUBLE_GPUS = [
    "GPU-d0e1f203-1425-3647-5869-7a8b9cadbecf",
    "GPU-d1e2f304-1526-3748-596a-7b8c9daebfd0",
]


def machine_gpus():
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).split()
    except (OSError, subprocess.CalledProcessError):
        print("skipped: nvidia-smi finds no GPU")
        sys.exit(77)


GPUS = machine_gpus() if ON_GPU else DOUBLE_GPUS
GPU, SHORT = GPUS[0], GPUS[0][:12]


class DeviceMemory(Actors):
    def setUp(self):
        super().setUp()
        if not ON_GPU:
            self.use_double()

    def on_gpu(self, *argv, visible=(0,), **env):
        devices = ",".join(GPUS[i] if ON_GPU else str(i) for i in visible)
        return self.actor(*argv, CUDA_VISIBLE_DEVICES=devices, **env).do("gpu 0")

    def need_two_gpus(self):
        if len(GPUS) < 2:
            self.skipTest("it needs two GPUs")

    def totals(self):
        return {row["gpu"]: row for row in self.listing()["memory"]}

    def test_an_allocation_with_several_holders_counts_once(self):
        owner = self.on_gpu("python3", "train.py").do("export a", "export b", "get h", "export c")
        first = self.on_gpu("python3", "serve.py").do("hold a", "use b")
        second = self.on_gpu("python3", "eval.py").do("use a", "open h")
        self.eventually(lambda: self.totals()[GPU]["held_bytes"] == 2 * BLOCK)
        figures = {"kind": "device", "gpu": GPU, "exact": True, "stuck_bytes": 0}
        (total,) = self.totals().values()
        self.assert_has(total, shared_bytes=3 * BLOCK, exported_bytes=3 * BLOCK, **figures)
        found = self.ps()
        self.assert_row(found[owner.pid]["memory"], held_bytes=2 * BLOCK, **figures)
        for holder in first, second:
            self.assert_row(
                found[holder.pid]["holdings"], mapped_bytes=2 * BLOCK, idle_bytes=BLOCK, **figures
            )
        table = self.table()
        self.assertEqual(table[:2], ["MEMORY SHARED STUCK", f"{GPU} 6 MiB 0 B"])
        self.assertIn(f"{owner.pid} ok {SHORT} 6 MiB 0 B 0 B python3 train.py", table)
        self.assertIn(f"{first.pid} {owner.pid} alive {SHORT} 2 1 4 MiB 2 MiB 0 B", table)

    def test_a_gpu_has_one_name_whatever_its_ordinal(self):
        self.need_two_gpus()
        first = self.on_gpu("first", visible=(0, 1)).do("export a")
        second = self.on_gpu("second", visible=(1, 0)).do("export b", "export c", "hold a")
        self.assertEqual(
            {gpu: row["shared_bytes"] for gpu, row in self.totals().items()},
            {GPUS[0]: BLOCK, GPUS[1]: 2 * BLOCK},
        )
        found = self.ps()
        self.assert_row(found[first.pid]["memory"], gpu=GPUS[0])
        # It is mapped for the other GPU, but lies on this one.
        self.assert_row(found[second.pid]["holdings"], gpu=GPUS[0])

    def test_memory_mapped_for_two_devices_counts_once(self):
        self.need_two_gpus()
        self.on_gpu("owner").do("export a", "chunk 0", "chunks b 0 1")
        holder = self.on_gpu("holder", visible=(0, 1))
        holder.do("hold a", "use b", "gpu 1", "use a", "use b")
        found = self.ps()[holder.pid]
        self.assert_has(found, mappings=4, mapped_bytes=4 * BLOCK)
        self.assert_row(found["holdings"], mappings=4, mapped_bytes=2 * BLOCK, idle_bytes=BLOCK)

    def test_chunks_count_once_before_and_after_their_owners_death(self):
        owner = self.on_gpu("python3", "train.py").do(*(f"chunk {i}" for i in range(4)))
        owner.do("chunks a 0 2", "chunks b 1 3", "chunks c 0 4", "export d")
        first = self.on_gpu("first").do("hold a", "hold b", "hold d")
        self.on_gpu("second").do("hold b", "hold d")
        self.eventually(lambda: self.totals()[GPU]["held_bytes"] == 4 * BLOCK)
        self.assert_has(self.totals()[GPU], shared_bytes=5 * BLOCK, exact=True)
        self.assert_row(self.ps()[first.pid]["holdings"], mappings=3, mapped_bytes=4 * BLOCK)

        (gone,) = self.kill(owner)["gone_owners"]
        self.assert_has(gone, pid=owner.pid, command="python3 train.py")
        figures = {"gpu": GPU, "exact": True, "exported_bytes": 0, "stuck_bytes": 4 * BLOCK}
        self.assert_row(gone["memory"], **figures)
        self.assert_has(self.totals()[GPU], shared_bytes=4 * BLOCK, **figures)
        self.assertIn(f"{owner.pid} gone {SHORT} 0 B 8 MiB 0 B python3 train.py", self.table())

    def test_a_chunk_and_its_successor_at_one_address_are_two(self):
        owner = self.on_gpu("owner").do("chunk 0", "chunk 1", "chunks old 0 2")
        holder = self.on_gpu("holder").do("hold old")
        owner.do("chunk 1", "chunks new 0 2")
        holder.do("hold new")
        figures = {"stuck_bytes": BLOCK, "exact": True}
        self.assert_has(self.totals()[GPU], shared_bytes=3 * BLOCK, **figures)
        self.assert_row(self.ps()[holder.pid]["holdings"], mapped_bytes=3 * BLOCK, **figures)

    def test_freed_memory_is_stuck_once_and_with_each_holder(self):
        owner = self.on_gpu("owner").do("export a", "export b")
        holders = [self.on_gpu("holder").do("hold a", "hold b") for _ in range(2)]
        owner.do("free")
        self.eventually(lambda: self.totals()[GPU]["stuck_bytes"] == BLOCK)
        self.assert_has(self.totals()[GPU], shared_bytes=2 * BLOCK, exported_bytes=BLOCK)
        for holder in holders:
            self.assert_row(self.ps()[holder.pid]["holdings"], stuck_bytes=BLOCK)

    def test_only_its_owner_knows_the_gpu_of_a_native_handle(self):
        owner = self.on_gpu("owner").do("export a", "get h")
        holder = self.on_gpu("holder").do("open h")
        self.eventually(lambda: self.totals()[GPU]["held_bytes"] == BLOCK)
        self.assert_row(self.kill(owner)["memory"], kind="device", gpu=None, stuck_bytes=BLOCK)
        self.assertIn(f"{holder.pid} {owner.pid} gone GPU-? 1 1 2 MiB 0 B 2 MiB", self.table())

    def test_untracked_mappings_are_not_called_exact(self):
        self.on_gpu("owner", IPCCACHE_TRACK="n").do("export a")
        holder = self.on_gpu("holder").do("hold a")
        self.assert_has(self.totals()[GPU], shared_bytes=BLOCK, exact=False)
        table = self.table()
        self.assertIn(f"{holder.pid} ? unknown {SHORT} 1 1 ~2 MiB ~0 B ~0 B", table)
        self.assertIn("may be counted twice", table[-1])

    def test_a_helper_context_shows_while_it_lasts(self):
        owner, holder = self.on_gpu("owner"), self.on_gpu("holder")

        def after_a_close(look):
            """The helper lingers only for seconds, so on a slow machine this is repeated."""
            owner.do("export a")
            holder.do("use a")
            owner.do("free")
            self.eventually(lambda: self.ps()[holder.pid]["mappings"] == 0)
            return look()

        def in_json():
            rows = self.ps()[holder.pid]["memory"]
            return [(row["gpu"], row["helper_bytes"]) for row in rows] == [(GPU, 259 * MIB)]

        def in_table():
            row = f"{holder.pid} ok {SHORT} 0 B 0 B 0 B 259 MiB holder"
            return {f"{GPU} 0 B 0 B 259 MiB", row} <= set(self.table())

        self.eventually(lambda: after_a_close(in_json))
        self.eventually(lambda: after_a_close(in_table))
        self.eventually(lambda: self.ps()[holder.pid]["memory"] == [])
        self.assertNotIn("HELPER", "".join(self.table()))

    def test_host_memory_stays_out_of_the_way(self):
        owner = self.on_gpu("owner").do("export a", "host", "export ledger")
        holder = self.on_gpu("holder").do("hold a", "hold ledger")
        loader = self.actor("loader").do("export batch")
        table = self.table()
        self.assertEqual(
            [line for line in table if "host" in line],
            [
                "host 2 MiB 0 B",
                f"{loader.pid} ok host 1 MiB 0 B 0 B loader",
                "Rows of host memory are left out; --all shows them.",
            ],
        )
        table = self.table("--all")
        self.assertIn(f"{owner.pid} host 1 MiB 0 B 0 B", table)
        self.assertIn(f"{holder.pid} {owner.pid} alive host 1 1 1 MiB 0 B 0 B", table)
        holdings = self.ps()[holder.pid]["holdings"]
        self.assertEqual([row["kind"] for row in holdings], ["device", "host"])
