"""`ipccache ps` and `ipccache trim`, on real processes."""

import fcntl
import os
import pty
import resource
import signal
import struct
import subprocess
import termios

from actors import MIB, Actors
from common import DEADLINE, program, strict_json


class Processes(Actors):
    def pair(self, **env):
        """The holder has one mapping idle and one in use, after two misses and two hits."""
        owner = self.actor("owner").do("export a", "export b")
        return owner, self.actor("holder", **env).do("use a", "use a", "use a", "hold b")

    def stop(self, actor):
        actor.send_signal(signal.SIGSTOP)
        os.waitpid(actor.pid, os.WUNTRACED)

    def test_nobody_shares(self):
        self.assertEqual(self.ps(), {})
        self.assertIn(self.env["IPCCACHE_DIR"], self.table()[0])

    def test_shows_who_maps_whose_memory(self):
        owner, holder = self.pair()
        found = self.ps()
        self.assertEqual(list(found), sorted([owner.pid, holder.pid]))
        self.assert_has(
            found[owner.pid], name="owner", exports=2, exported_bytes=2 * MIB, hit_rate=None
        )
        mapped = {"mappings": 2, "mappings_in_use": 1, "mapped_bytes": 2 * MIB, "idle_bytes": MIB}
        self.assert_has(found[holder.pid], name="holder", silent=False, hit_rate=0.5, **mapped)
        self.assertEqual(
            found[holder.pid]["owners"],
            [{"id": found[owner.pid]["id"], "pid": owner.pid, "state": "alive", **mapped}],
        )
        self.assert_row(found[holder.pid]["holdings"], kind="host", gpu=None, exact=True, **mapped)
        self.assertCountEqual(
            self.table(),
            [
                "MEMORY SHARED STUCK",
                "host 2 MiB 0 B",
                "",
                "PID STATE MEMORY EXPORTED STUCK MAPPED COMMAND",
                f"{owner.pid} ok host 2 MiB 0 B 0 B owner",
                f"{holder.pid} ok host 0 B 0 B 2 MiB holder",
                "",
                "HOLDER OWNER STATE MEMORY MAPPINGS IN USE MAPPED IDLE STUCK",
                f"{holder.pid} {owner.pid} alive host 2 1 2 MiB 1 MiB 0 B",
            ],
        )
        self.assertIn(f"{holder.pid} ok host 0 B 0 B 2 MiB 0 50.0% holder", self.table("--all"))

    def test_overlapping_ranges_of_plain_memory_count_once(self):
        self.actor("owner").do("plain a 0 16", "plain b 8 24", "plain c 9 10", "plain d 32 33")
        self.assert_row(self.listing()["memory"], shared_bytes=25 << 10, exact=True)

    def test_a_process_that_can_send_no_listing_is_shown_as_inexact(self):
        owner, holder = self.pair()
        resource.prlimit(owner.pid, resource.RLIMIT_FSIZE, (0, 0))
        self.assertFalse(self.listing()["complete"])
        found = self.ps()
        self.assert_row(found[owner.pid]["memory"], kind=None, exact=False, exported_bytes=2 * MIB)
        self.assert_row(found[holder.pid]["holdings"], kind="host", exact=True)
        table = self.table()
        self.assertIn("host ~2 MiB ~0 B", table)
        self.assertIn(f"{owner.pid} ok ? ~2 MiB ~0 B ~0 B owner", table)
        self.assertIn("sent only sums", table[-2])
        self.assertIn("may be too low", table[-1])

    def test_processes_take_turns_when_the_command_has_few_fds(self):
        for i in range(12):
            self.actor("owner").do(f"export {i}")
        script = 'ulimit -n 74 && exec "$0" ps --json --timeout 1min'
        listing = strict_json(self.execute("sh", "-c", script, program("CLI")).stdout)
        self.assert_row(listing["memory"], shared_bytes=12 * MIB, exact=True)

    def test_shows_freed_memory_that_a_holder_pins(self):
        owner, _ = self.pair()
        owner.do("free")
        self.assert_has(self.ps()[owner.pid], exports=1, stuck_exports=1, stuck_bytes=MIB)

    def test_shows_a_dead_owner_whose_memory_is_pinned(self):
        owner, holder = self.pair()
        owner.kill()
        owner.wait()
        self.eventually(lambda: self.ps()[holder.pid]["mappings"] == 1)
        found = self.ps()
        self.assertEqual(list(found), [holder.pid])
        (row,) = found[holder.pid]["owners"]
        self.assert_has(row, pid=owner.pid, state="gone", mapped_bytes=MIB)
        self.assert_row(found[holder.pid]["holdings"], stuck_bytes=MIB)
        self.assert_has(found[holder.pid]["holdings"][0]["owner"], pid=owner.pid, command="owner")
        self.assertIn(f"{owner.pid} gone host 0 B 1 MiB 0 B owner", self.table())

    def test_the_json_has_the_released_keys(self):
        def expect_keys(found, *keys):
            self.assertLessEqual(set(" ".join(keys).split()), set(found))

        place, mapped = "kind gpu exact", "mappings mappings_in_use mapped_bytes idle_bytes"
        memory = f"{place} shared_bytes exported_bytes held_bytes stuck_bytes helper_bytes"
        listing = self.kill(self.pair()[0])
        expect_keys(listing, "dir complete memory processes gone_owners")
        expect_keys(listing["memory"][0], memory)
        (process,), (gone,) = listing["processes"], listing["gone_owners"]
        expect_keys(
            process,
            "id pid command silent name exports exported_bytes stuck_exports stuck_bytes",
            "pinned_bytes pinned_by closes_pending manual_close hits misses evictions hit_rate",
            mapped,
        )
        expect_keys(process["owners"][0], "id pid state", mapped)
        expect_keys(process["holdings"][0], place, mapped, "stuck_bytes")
        expect_keys(process["holdings"][0]["owner"], "id pid state command")
        expect_keys(gone, "id pid command")
        for party in (process, gone):
            expect_keys(party["memory"][0], memory, "mapped_bytes idle_bytes")

    def test_a_command_line_is_whole_in_life_and_cut_after_death(self):
        argv = ["/opt/env/bin/python3", "\x1b[2J\n", "a/b", "x" * 20000]
        owner = self.actor(*argv).do("export a")
        self.actor("holder").do("hold a")
        command = " ".join(argv)
        self.assertEqual(self.ps()[owner.pid]["command"], command)
        line = f"{owner.pid} ok host 1 MiB 0 B 0 B python3 ?[2J? a/b {argv[-1]}"
        self.assertIn(line, self.table())
        self.assert_row(self.kill(owner)["gone_owners"], command=command[:4092] + "...")
        self.assertIn(f"{owner.pid} gone host 0 B 1 MiB 0 B python3 ?[2J?", "".join(self.table()))

    def test_a_title_that_is_set_later_shows(self):
        owner = self.actor("python3", "--multiprocessing-fork").do("export a", "title EngineCore")
        self.assertEqual(self.ps()[owner.pid]["command"], "python3 EngineCore")

    def test_on_a_terminal_a_command_line_is_cut_to_its_width(self):
        self.actor("python3", "x" * 200).do("export a")
        self.actor("python3", "\u6a21" * 200).do("export b")
        reader, terminal = pty.openpty()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, terminal)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 90, 0, 0))
        command = [program("CLI"), "ps", "--timeout", "1min"]
        subprocess.run(command, env=self.env, stdout=terminal, timeout=DEADLINE, check=True)
        os.write(terminal, b"END")
        output = b""
        while not output.endswith(b"END"):
            output += os.read(reader, 4096)
        cut = [line for line in output.decode().splitlines() if line.endswith("...")]
        self.assertEqual(len(cut), 2, output)
        for line in cut:
            self.assertIn(len(line) + line.count("\u6a21"), (89, 90))

    def test_any_name_stays_text(self):
        names = [
            b'"}],\\"x":\\',
            b"\x1b[2J\n1 fake\r\t",
            b"%n%s%s $(id) |",
            b"\xff\xc0\xaf\xed\xa0\x80",
            "\u009b31m\u202eabc".encode(),
            "gr\u00fc\u00df \U0001f600".encode(),
            "fourteen bytes\u00e9".encode()[:15],
        ]
        actors = [self.actor(name).do(f"export {i}") for i, name in enumerate(names)]
        found = self.ps()
        for name, actor in zip(names, actors):
            self.assertEqual(found[actor.pid]["name"], name.decode("utf-8", "replace"))
            self.assertEqual(found[actor.pid]["command"], name.decode("utf-8", "replace"))
        self.assert_harmless(self.ipccache("ps", "--json").stdout)
        table = self.table()
        self.assertEqual([line.split()[0] for line in table[4:]], [str(pid) for pid in found])
        self.assertIn("gr\u00fc\u00df \U0001f600", "".join(table))

    def test_a_stopped_process_is_silent_and_holds_nobody_up(self):
        owner, holder = self.pair()
        self.stop(owner)
        self.eventually(lambda: not self.ps("200ms")[holder.pid]["silent"])
        self.assertTrue(self.ps("10ms")[owner.pid]["silent"])
        self.eventually(lambda: f"{owner.pid} silent - - - - owner" in self.table(timeout="10ms"))
        self.assertFalse(self.listing("10ms")["complete"])
        self.ipccache("trim", "--timeout", "60min", str(holder.pid))
        owner.send_signal(signal.SIGCONT)
        self.assertFalse(self.ps()[owner.pid]["silent"])

    def test_trim_closes_the_idle_mappings_of_that_process_only(self):
        _, holder = self.pair()
        other = self.actor("other").do("use a")
        output = self.ipccache("trim", str(holder.pid)).stdout
        self.assertIn(b"mapped 2 MiB and now maps 1 MiB; mappings in use: 1", output)
        found = self.ps()
        self.assert_has(found[holder.pid], mappings=1, mappings_in_use=1, idle_bytes=0)
        self.assert_has(found[other.pid], mappings=1)
        holder.do("use a")

    def test_trim_of_a_stopped_process_fails_and_is_not_done_later(self):
        _, holder = self.pair()
        self.stop(holder)
        done = self.ipccache("trim", "--timeout", "100ms", str(holder.pid), status=1)
        self.assertIn(b"is silent", done.stderr)
        holder.send_signal(signal.SIGCONT)
        self.assert_has(self.ps()[holder.pid], mappings=2, closes_pending=0)

    def test_trim_says_when_only_the_program_can_close(self):
        _, holder = self.pair(IPCCACHE_CLOSE="manual")
        self.assertIn(b"CLOSE=manual", self.ipccache("trim", str(holder.pid), status=1).stderr)
        holder.do("progress")
        self.assert_has(self.ps()[holder.pid], mappings=1)

    def test_trim_of_a_stranger_fails(self):
        self.assertIn(b"is not sharing", self.ipccache("trim", str(os.getpid()), status=1).stderr)

    def test_an_unusable_directory_is_named(self):
        (self.scratch / "file").touch()
        path = str(self.scratch / "file")
        done = self.ipccache("ps", "--json", status=1, IPCCACHE_DIR=path)
        self.assertIn(path.encode(), done.stderr)
        self.assertEqual(done.stdout, b"")
