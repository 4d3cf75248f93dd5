"""check.py CHECK [ARGUMENT...]  Holds the manual against the code, and prints what is wrong."""

import re
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PAGES = sorted(
    [
        *TOP.glob("*.md"),
        *(p for d in ("docs", "examples", "tests") for p in TOP.glob(f"{d}/**/*.md")),
    ]
)
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
SETTINGS = TOP / "docs/settings.md"
SETTINGS_TABLE = re.compile(r"^\| Variable .*\n(\|.*\n)+", re.M)


def read(path):
    return path.read_text(encoding="utf-8")


def some(things, what):
    """A pattern that has stopped matching must not pass for a clean result."""
    things = list(things)
    if not things:
        sys.exit(f"found no {what}")
    return things


def snippets(c, cxx, cuda_headers=None):
    """Compiles blocks as whole files: with CUDA's headers those that need them, else the rest."""
    compilers = {"c": [c, "-xc", "-std=c99"], "cpp": [cxx, "-xc++", "-std=c++11"]}
    options = ["-Wall", "-Wextra", "-Wconversion", "-Werror", "-fsyntax-only", f"-I{TOP}/include"]
    options += ["-isystem", cuda_headers] if cuda_headers else []
    blocks = (
        (page, block)
        for page in PAGES
        for block in BLOCK.finditer(read(page))
        if block[1] in compilers
        and bool(re.search("#include .*cuda", block[2])) == bool(cuda_headers)
    )
    for page, block in some(blocks, "snippet"):
        line = block.string.count("\n", 0, block.start(2)) + 1
        source = f'#line {line} "{page.relative_to(TOP)}"\n{block[2]}'
        command = [*compilers[block[1]], *options, "-"]
        if subprocess.run(command, input=source.encode(), check=False).returncode != 0:
            yield f"{page}:{line}: the snippet does not compile"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links():
    found = (
        (page, link)
        for page in PAGES
        for link in re.findall(
            r"\]\(([^):\s]+)\)", re.sub("`[^`]*`", "", BLOCK.sub("", read(page)))
        )
    )
    for page, link in some(found, "link"):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists():
            yield f"{page}: {link}: no such file"
        elif anchor and target.suffix == ".md" and anchor not in anchors(target):
            yield f"{page}: {link}: no such heading"


def man():
    """Each exported symbol is named and declared by one page, and is in the overview's index."""
    script = read(TOP / "src/libipccache.map").partition("IPCCACHE_PRIVATE")[0]
    exported = some(re.findall(r"^ +(\w+);", script, re.M), "exported symbol")
    exported.append("ipccache_dlopen")  # It is inline.
    overview = read(TOP / "docs/man/libipccache.7.md")
    named = []
    for page in TOP.glob("docs/man/*.3.md"):
        sections = dict(re.findall(r"^# (.+?)\n\n(.*?)(?=^# |\Z)", read(page), re.M | re.S))
        for heading in {"NAME", "SYNOPSIS", "DESCRIPTION", "ERRORS", "COST"} - sections.keys():
            yield f"{page}: no section {heading}"
        for name in re.findall(r"\w+", sections.get("NAME", "").partition(" - ")[0]):
            named.append(name)
            if f"{name}(" not in sections.get("SYNOPSIS", ""):
                yield f"{page}: SYNOPSIS does not declare {name}"
            if name not in exported:
                yield f"{page}: the library does not export {name}"
    for name in exported:
        if named.count(name) != 1:
            yield f"{name} is in the NAME section of {named.count(name)} pages of docs/man"
        if f"`{name}`" not in overview:
            yield f"{name} is not in docs/man/libipccache.7.md"
    for status in some(re.findall(r"IPCCACHE_ERR_\w+", read(TOP / "include/ipccache.h")), "status"):
        if f"`{status}`" not in overview:
            yield f"{status} is not in docs/man/libipccache.7.md"


def messages():
    """The first cell of a row quotes messages, with an ellipsis for each part that varies."""
    sources = "".join(
        read(path) for top in ("src", "tools") for path in TOP.glob(f"{top}/**/*.[ch]")
    )
    strings = re.sub(r'"\s+"', "", re.sub(r"/\*.*?\*/", "", sources, flags=re.S))
    cells = re.findall(r"^\| (`[^|]+)", read(TOP / "docs/troubleshooting.md"), re.M)
    for message in some(re.findall("`([^`]+)`", "".join(cells)), "message"):
        if not re.search(".{0,60}".join(map(re.escape, message.split("…"))), strings):
            yield f"docs/troubleshooting.md quotes what src/ does not say: {message}"


def current_settings(command):
    table = subprocess.check_output([command, "info", "--markdown"], encoding="utf-8")
    text = read(SETTINGS)
    old = some(SETTINGS_TABLE.finditer(text), "table of settings")[0]
    return text[: old.start()] + table + text[old.end() :]


def settings(command):
    if current_settings(command) != read(SETTINGS):
        yield "docs/settings.md is out of date; run ./dev build renew_settings"


def renew(command):
    SETTINGS.write_text(current_settings(command), encoding="utf-8")
    return []


if __name__ == "__main__":
    checks = {check.__name__: check for check in (snippets, links, man, messages, settings, renew)}
    sys.exit("\n".join(checks[sys.argv[1]](*sys.argv[2:])) or 0)
