"""`ipccache ps` and `ipccache trim`, on real processes."""

import os
import signal
import subprocess

from common import Case, program, strict_json

MIB = 1 << 20


class Actor(subprocess.Popen):
    def do(self, *lines):
        for line in lines:
            self.stdin.write(line.encode() + b"\n")
            self.stdin.flush()
            assert self.stdout.readline() == b"done\n", line
        return self


class Processes(Case):
    def actor(self, name, **env):
        actor = Actor(
            [name],
            executable=program("ACTOR"),
            env={**self.env, **env},
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(actor.communicate)
        self.addCleanup(actor.kill)
        return actor

    def pair(self, **env):
        """The holder has one mapping idle and one in use, after two misses and two hits."""
        owner = self.actor("owner").do("export a", "export b")
        return owner, self.actor("holder", **env).do("use a", "use a", "use a", "hold b")

    def ps(self, timeout="1min"):
        listing = strict_json(self.ipccache("ps", "--json", "--timeout", timeout).stdout)
        return {process["pid"]: process for process in listing["processes"]}

    def table(self, timeout="1min"):
        output = self.ipccache("ps", "--timeout", timeout).stdout
        self.assert_harmless(output)
        return [" ".join(line.split()) for line in output.decode().splitlines()]

    def assert_has(self, found, **expected):
        self.assertEqual({key: found[key] for key in expected}, expected)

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
        table = self.table()
        self.assertIn(f"{owner.pid} owner ok 2 2 MiB 0 B 0 0 0 B 0 B -", table)
        self.assertIn(f"{holder.pid} holder ok 0 0 B 0 B 2 1 2 MiB 1 MiB 50.0%", table)
        self.assertIn(f"{holder.pid} holder {owner.pid} owner alive 2 1 2 MiB 1 MiB", table)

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
        self.assert_harmless(self.ipccache("ps", "--json").stdout)
        table = self.table()
        self.assertEqual([line.split()[0] for line in table[1:]], [str(pid) for pid in found])
        self.assertIn("gr\u00fc\u00df \U0001f600", "".join(table))

    def test_a_stopped_process_is_silent_and_holds_nobody_up(self):
        owner, holder = self.pair()
        self.stop(owner)
        self.eventually(lambda: not self.ps("200ms")[holder.pid]["silent"])
        self.assertTrue(self.ps("10ms")[owner.pid]["silent"])
        self.assertIn(f"{owner.pid} silent - - - - - - - -", self.table("10ms"))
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
