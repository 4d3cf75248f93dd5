#!/usr/bin/env python3
"""structure.py BUILD  Checks the rules of docs/architecture.md that includes cannot show."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
LARGEST_CIRCLE = 3
KIND_OR_VENDOR = re.compile(r"IPCCACHE_(KIND|BACKEND)_|\bbackend_(host|cuda|hip|ze|chosen|gpu)\b")


def symbols(obj: Path, kinds: str) -> set[str]:
    rows = subprocess.check_output(["nm", "--portability", obj], text=True).splitlines()
    return {name for name, kind, *_ in map(str.split, rows) if kind in kinds}


def call_graph(build: Path) -> dict[str, set[str]]:
    """For each source file of the library, the files whose functions it calls."""
    folder = build / "src/CMakeFiles/ipccache_objects.dir"
    names = (str(path.relative_to(SOURCE)) for path in SOURCE.glob("**/*.c"))
    objects = {name: obj for name in names if (obj := folder / f"{name}.o").exists()}
    if not objects:
        sys.exit(f"structure: no objects under {folder}")
    home = {symbol: name for name, obj in objects.items() for symbol in symbols(obj, "T")}
    return {
        name: {home[symbol] for symbol in symbols(obj, "U") if symbol in home}
        for name, obj in objects.items()
    }


def reachable(graph: dict[str, set[str]], start: str) -> set[str]:
    found = {start}
    while more := set().union(*(graph[name] for name in found)) - found:
        found |= more
    return found


def circles(build: Path) -> Iterator[str]:
    graph = call_graph(build)
    reach = {name: reachable(graph, name) for name in graph}
    for circle in {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in graph}:
        if len(circle) > LARGEST_CIRCLE:
            yield f"{len(circle)} files call each other in a circle: {' '.join(circle)}"


def matches(pattern: re.Pattern[str], paths: list[Path], complaint: str) -> Iterator[str]:
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if pattern.search(line):
                yield f"src/{path.relative_to(SOURCE)}:{number}: {complaint}"


def entry_writes() -> re.Pattern[str]:
    """Matches an assignment to a field that struct entry reserves for entry.c."""
    header = (SOURCE / "import/internal.h").read_text()
    reserved = header.partition("/* Only entry.c writes these. */")[2].partition("\n\n")[0]
    fields = re.findall(r"(\w+)[,;]", re.sub(r"/\*.*?\*/", "", reserved))
    if "state" not in fields:
        sys.exit("structure: cannot find the fields that only entry.c writes")
    return re.compile(rf"\bentry->({'|'.join(fields)})[.\w]*(\s[-+|&^]?=\s|\+\+|--)")


def unknown_in_miss_order() -> Iterator[str]:
    code = "".join(path.read_text() for path in SOURCE.glob("**/*.c"))
    for name in re.sub(r"#.*", "", (SOURCE / "miss_order.txt").read_text()).split():
        if f"{name}(" not in code:
            yield f"src/miss_order.txt: there is no function {name}"


def main() -> int:
    holder = list(SOURCE.glob("import/*.[ch]"))
    owner = list(SOURCE.glob("export/**/*.[ch]"))
    others = [path for path in holder if path.name != "entry.c"]
    findings = [
        *circles(Path(sys.argv[1])),
        *matches(KIND_OR_VENDOR, holder + owner, "names a kind or a vendor; read its table"),
        *matches(entry_writes(), others, "only entry.c may change that"),
        *unknown_in_miss_order(),
    ]
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
