"""Processes that share memory on command (actor.c), and what `ipccache ps` says about them."""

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


class Actors(Case):
    def actor(self, *argv, **env):
        actor = Actor(
            argv,
            executable=program("ACTOR"),
            env={**self.env, **env},
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(actor.communicate)
        self.addCleanup(actor.kill)
        return actor

    def listing(self, timeout="1min"):
        return strict_json(self.ipccache("ps", "--json", "--timeout", timeout).stdout)

    def ps(self, timeout="1min"):
        return {process["pid"]: process for process in self.listing(timeout)["processes"]}

    def table(self, *options, timeout="1min"):
        output = self.ipccache("ps", "--timeout", timeout, *options).stdout
        self.assert_harmless(output)
        return [" ".join(line.split()) for line in output.decode().splitlines()]

    def kill(self, owner):
        """Gives the listing, once every holder has noticed."""
        owner.kill()
        owner.wait()

        def noticed():
            rows = [row for process in self.ps().values() for row in process.get("owners", [])]
            return all(row["state"] == "gone" for row in rows if row["pid"] == owner.pid)

        self.eventually(noticed)
        return self.listing()

    def assert_has(self, found, **expected):
        self.assertEqual({key: found[key] for key in expected}, expected)

    def assert_row(self, rows, **expected):
        """There is just one, and it has those values."""
        self.assertEqual(len(rows), 1, rows)
        self.assert_has(rows[0], **expected)
