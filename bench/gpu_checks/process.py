"""Runs a program so that none of its processes outlives it, and reads what it printed."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SKIPPED = 77


@dataclass
class Result:
    status: int | None  # None if it ran out of time
    output: str  # stdout and stderr together
    seconds: float

    def ending(self) -> str:
        if self.status is None:
            return f"killed after {self.seconds:.0f} s"
        return f"signal {-self.status}" if self.status < 0 else f"exit status {self.status}"

    def objects(self) -> list[dict[str, Any]]:
        """Each line that is a JSON object. Open MPI ends its warnings with a NUL, not a newline."""
        lines = re.split("[\n\0]", self.output)
        return [json.loads(line) for line in lines if re.fullmatch(r'\{".*\}', line)]

    def counter(self, name: str) -> int:
        """A number of the line that IPCCACHE_STATS=y prints, summed over all processes."""
        return sum(map(int, re.findall(rf"ipccache\[\d+\].* {name}=(\d+)", self.output)))


class Process:
    """It leads a session. A process group would not do: mpirun and the suites make their own."""

    def __init__(
        self, command: Sequence[str | Path], env: Mapping[str, str], output: Path, seconds: float
    ) -> None:
        self.output, self.limit, self.started = output, seconds, time.monotonic()
        self.result: Result | None = None
        with output.open("wb") as file:
            self.leader = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def age(self) -> float:
        return time.monotonic() - self.started

    def members(self) -> list[int]:
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, _, session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
                if int(session) == self.leader.pid and state != b"Z":
                    found.append(int(entry.name))
        return found

    def has_exited(self) -> bool:
        """The leader is not reaped yet, so that its number cannot pass to another session."""
        return (
            os.waitid(os.P_PID, self.leader.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        )

    def is_over(self) -> bool:
        return self.has_exited() or self.age() > self.limit

    def end(self) -> Result:
        """Kills what is left. A process takes a moment to give its GPU memory back."""
        if self.result:
            return self.result
        exited, seconds = self.has_exited(), self.age()
        while (members := self.members()) and self.age() < seconds + 10:
            for pid in members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        status, output = self.leader.poll(), self.output.read_text(errors="replace")
        self.result = Result(status if exited else None, output, seconds)
        return self.result

    def wait(self) -> Result:
        try:
            while not self.is_over():
                time.sleep(0.02)
        finally:
            result = self.end()
        return result
