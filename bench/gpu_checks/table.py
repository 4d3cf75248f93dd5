"""The table of results. A row is printed and saved as soon as it is known."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

OK, MISSED, FAILED, SKIPPED, FIGURE = "ok", "MISSED", "FAILED", "skipped", "-"
NOT_JUDGED = "not judged"


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.verdicts: Counter[str] = Counter()
        path.write_text("")

    def say(self, line: str) -> None:
        print(line, flush=True)
        with self.path.open("a") as file:
            file.write(line + "\n")

    def header(self) -> None:
        self.cells("CHECK", "BARE", "PRELOADED, OR FIGURE", "TARGET", "VERDICT")

    def cells(self, check: str, bare: str, figure: str, target: str, verdict: str) -> None:
        self.say(f"{check:<47} {bare:<17} {figure:<27} {target:<17} {verdict}")

    def row(self, check: str, bare: str, figure: str, target: str, verdict: str) -> None:
        self.verdicts[verdict] += 1
        self.cells(check, bare, figure, target, verdict)

    def passed(self) -> bool:
        return not self.verdicts[FAILED] and not self.verdicts[MISSED]

    def summary(self) -> str:
        counted = (OK, MISSED, FAILED, SKIPPED, NOT_JUDGED)
        return ", ".join(f"{self.verdicts[name]} {name}" for name in counted if self.verdicts[name])
