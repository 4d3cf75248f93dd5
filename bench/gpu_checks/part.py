"""What each part of the checks works with: its log, its time limit and the table."""

from __future__ import annotations

import contextlib
import itertools
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from process import Process, Result
from table import FAILED, FIGURE, MISSED, NOT_JUDGED, OK, SKIPPED, Table
from tree import Tree


class Failure(Exception):
    """A check could not be made. The text says why."""


@dataclass
class Options:
    on_double: bool
    driver: Path  # a folder with libcuda.so.1 and nothing else
    seeds: int
    first_seed: int
    jobs: int


@dataclass
class Part:
    name: str
    tree: Tree
    table: Table
    options: Options
    log: Path
    scratch: Path
    deadline: float
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def write(self, text: str) -> None:
        with self.log.open("a") as file:
            file.write(text)

    def start(self, command: Sequence[str | Path], env: dict[str, str], seconds: float) -> Process:
        """Its output is a file beside the log until finish(), so a run that is cut off keeps it."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Failure("the part is out of time")
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        scratch.chmod(0o755)
        full_env = self.tree.environment(scratch, self.options.on_double, env)
        output = self.log.with_suffix(f".{next(self.numbers)}.running")
        return Process(command, full_env, output, min(seconds, left))

    def finish(self, process: Process, title: str) -> Result:
        result = process.end()
        self.write(f"==== {title}\n{result.output}")
        self.write(f"==== {result.ending()}, {result.seconds:.1f} s\n\n")
        process.output.unlink()
        return result

    def run(self, command: Sequence[str | Path], env: dict[str, str], seconds: float) -> Result:
        process = self.start(command, env, seconds)
        try:
            process.wait()
        finally:
            result = self.finish(process, shlex.join(map(str, command)))
        return result

    def figures(
        self, command: Sequence[str | Path], preloaded: bool, env: dict[str, str], seconds: float
    ) -> tuple[dict[str, Any], Result]:
        """Runs a program that prints JSON objects, and gives their fields."""
        wrapped = [*self.tree.wrapper(preloaded), *command]
        result = self.run(wrapped, env | {"IPCCACHE_STATS": "y"}, seconds)
        require_success(result, preloaded)
        return {key: value for found in result.objects() for key, value in found.items()}, result

    @contextlib.contextmanager
    def attempt(self, check: str) -> Iterator[None]:
        """Turns an error into a row, so that the other checks still run."""
        try:
            yield
        except (Failure, OSError, ValueError, LookupError) as error:
            reason = str(error) if isinstance(error, Failure) else repr(error)
            self.table.row(f"{self.name}: {check}", "", reason, "", FAILED)

    def fact(self, check: str, bare: str, figure: str, target: str, holds: bool) -> None:
        self.table.row(f"{self.name}: {check}", bare, figure, target, OK if holds else FAILED)

    def timing(self, check: str, bare: str, figure: str, target: str, met: bool) -> None:
        verdict = NOT_JUDGED if self.options.on_double else OK if met else MISSED
        self.table.row(f"{self.name}: {check}", bare, figure, target, verdict)

    def figure(self, check: str, bare: str, figure: str) -> None:
        self.table.row(f"{self.name}: {check}", bare, figure, "", FIGURE)

    def skip(self, check: str, reason: str) -> None:
        self.table.row(f"{self.name}: {check}", "", reason, "", SKIPPED)


def require_success(result: Result, preloaded: bool) -> None:
    if result.status != 0:
        raise Failure(f"{'preloaded' if preloaded else 'bare'}: {result.ending()}")
