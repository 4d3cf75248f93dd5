"""Today's `ipccache ps` and the release's, on processes of both."""

from actors import MIB, Actors
from common import program, strict_json


class TwoReleases(Actors):
    def old_actor(self, *argv):
        return self.actor(*argv, LD_PRELOAD=str(program("RELEASE") / "lib/libipccache.so.1"))

    def test_both_commands_give_the_released_keys_alike(self):
        new, old = self.actor("new").do("export a"), self.old_actor("old").do("export b")
        new.do("hold b")
        old.do("use a")
        command = program("RELEASE") / "bin/ipccache"
        output = self.execute(command, "ps", "--json", "--timeout", "1min")
        released, found = strict_json(output.stdout)["processes"], self.ps()
        self.assertEqual([process["mapped_bytes"] for process in released], [MIB, MIB])
        for process in released:
            self.assert_has(found[process["pid"]], **process)

    def test_a_holder_on_the_release_leaves_the_totals_exact(self):
        owner = self.actor("owner").do("export a")
        holder = self.old_actor("python3", "old.py").do("hold a")
        self.assert_row(self.listing()["memory"], held_bytes=MIB, exact=True)
        table = self.table()
        self.assertIn(f"{holder.pid} ok ? ~0 B ~0 B ~1 MiB python3 old.py", table)
        self.assertIn(f"{holder.pid} {owner.pid} alive ? 1 1 ~1 MiB ~0 B ?", table)

    def test_an_owner_on_the_release_is_known_through_its_holders(self):
        owner = self.old_actor("owner").do("export a", "export b")
        holder = self.actor("holder").do("hold a")
        self.assert_row(self.listing()["memory"], shared_bytes=MIB, exact=False)
        self.assert_row(self.ps()[holder.pid]["holdings"], kind="host", exact=True)
        (gone,) = self.kill(owner)["gone_owners"]
        self.assert_has(gone, pid=owner.pid, command=None)
        self.assert_row(gone["memory"], stuck_bytes=MIB, exact=True)
