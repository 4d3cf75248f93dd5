"""Puts what the checks need into one archive, and unpacks it on another machine.

Programs have the paths of the build folder and of MPI's prefix compiled in. Unpacking writes over
each such path with another of the same length, which is a link to the unpacked folder.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tree import SOURCE, Suite, Tree, from_build

# What Open MPI and UCX find by name at run time. The libraries that these need follow by ldd.
MPI_FILES = (
    "bin/mpirun",
    "bin/prte",
    "bin/prterun",
    "etc/*.conf",
    "etc/prte-default-hostfile",
    "etc/ucx/*",
    "lib/openmpi/mca_*.so",
    "lib/pmix/*.so",
    "lib/ucx/libuc[mt]_cuda.so*",
    "share/openmpi/*.txt",
    "share/pmix/*.txt",
    "share/prte/**/*.txt",
    "share/prte/**/*.rst",
)
SHORTEST_LINK = len("/tmp/12345678/0")


class Packer:
    def __init__(self, tree: Tree, stage: Path) -> None:
        self.tree, self.stage = tree, stage
        self.copies: dict[Path, Path] = {}  # by the real path of the original
        folders = {"build": tree.build, "mpi": tree.mpi}
        self.roots = {  # each way to spell a folder, and its name in the pack
            str(spelling): name
            for name, folder in folders.items()
            if folder
            for spelling in (folder, folder.resolve())
        }
        if short := [root for root in self.roots if len(root) < SHORTEST_LINK]:
            raise ValueError(f"cannot pack {short[0]}: a path needs {SHORTEST_LINK} characters")

    def path_in_pack(self, file: Path) -> Path | None:
        for root, name in self.roots.items():
            if file.is_relative_to(root):
                return self.stage / name / file.relative_to(root)
        return self.stage / "libraries" / file.name if file.name.startswith("libcmocka") else None

    def paths_in(self, content: bytes) -> Iterator[Path]:
        for root in self.roots:
            for found in re.findall(re.escape(os.fsencode(root)) + rb"/[\w./+-]+", content):
                yield Path(os.fsdecode(found))

    def libraries_of(self, file: Path) -> list[Path]:
        env = {**os.environ, "LD_LIBRARY_PATH": str(self.tree.double)}
        listing = subprocess.run(["ldd", file], env=env, capture_output=True, text=True).stdout
        return [Path(path) for path in re.findall(r"=> (/.*) \(0x", listing)]

    def add(self, file: Path) -> None:
        """With the libraries that it needs and, if it is ours, the files that it names."""
        file = Path(os.path.normpath(file))
        copy = self.path_in_pack(file)
        if not copy or not file.is_file() or os.path.lexists(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        first = self.copies.setdefault(file.resolve(), copy)
        if first != copy:
            copy.symlink_to(os.path.relpath(first, copy.parent))
            return
        shutil.copy(file, copy)
        with copy.open("rb") as content:
            if content.read(4) != b"\x7fELF":
                return
        needed = self.libraries_of(file)
        if copy.is_relative_to(self.stage / "build"):
            subprocess.run(["strip", "--strip-debug", copy], check=True)  # Stacks keep names.
            needed += self.paths_in(copy.read_bytes())
        for other in needed:
            self.add(other)


def required_files(tree: Tree) -> list[Path]:
    files = [tree.cli, tree.stress, tree.targets, tree.double / "libcuda.so.1"]
    return files + ([tree.mpi_job, tree.ucx_hooks] if tree.mpi else [])


def pack(tree: Tree, archive: Path) -> None:
    missing = [str(file) for file in required_files(tree) if not file.exists()]
    missing += [suite.name for suite in tree.suites if not suite.command]
    if missing:
        raise ValueError(f"not built: {', '.join(missing)}")
    suites = [dataclasses.asdict(suite) for suite in tree.suites]
    with tempfile.TemporaryDirectory() as stage:
        packer = Packer(tree, Path(stage))
        files = [*required_files(tree), *tree.double.glob("*.so.1")]
        files += tree.build.glob("lib*/**/libipccache*.so*")
        files += tree.baseline.glob("*/libipccache.so.1")
        files += packer.paths_in(json.dumps(suites).encode())
        if tree.mpi:
            files += (file for pattern in MPI_FILES for file in tree.mpi.glob(pattern))
        for file in files:
            packer.add(file)
        manifest = {"roots": packer.roots, "source": str(SOURCE), "suites": suites}
        Path(stage, "manifest.json").write_text(json.dumps(manifest))
        archive.parent.mkdir(parents=True, exist_ok=True)
        compressed = archive.suffix == ".xz"
        with (
            tarfile.open(archive, "w:xz", preset=1)
            if compressed
            else tarfile.open(archive, "w") as tar
        ):
            for entry in sorted(Path(stage).iterdir()):
                tar.add(entry, entry.name)


def replace_all(content: bytes, changes: dict[bytes, bytes]) -> bytes:
    """The longest first, since the checkout's path begins the others."""
    pattern = b"|".join(map(re.escape, sorted(changes, key=len, reverse=True)))
    return re.sub(pattern, lambda found: changes[found[0]], content)


def unpack(archive: Path, folder: Path) -> Tree:
    """The folder's path must be as short as those that mkdtemp makes in /tmp with no prefix."""
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    links: dict[str, Path] = {}
    changes = {}
    for index, (root, name) in enumerate(manifest["roots"].items()):
        link = Path(f"{folder}/{index}".ljust(len(os.fsencode(root)), "_"))
        link.symlink_to(name)
        links.setdefault(name, link)
        changes[os.fsencode(root)] = os.fsencode(link)
    for name in links:
        for file in (folder / name).rglob("*"):
            if file.is_file() and not file.is_symlink():
                content = file.read_bytes()
                if any(root in content for root in changes):
                    file.write_bytes(replace_all(content, changes))
    changes[os.fsencode(manifest["source"])] = os.fsencode(SOURCE)
    suites = json.loads(replace_all(json.dumps(manifest["suites"]).encode(), changes))
    return Tree(
        links["build"], links.get("mpi"), [Suite(**suite) for suite in suites], folder / "libraries"
    )


def main() -> None:
    if len(sys.argv) != 3 or not sys.argv[2].endswith((".tar", ".tar.xz")):
        sys.exit("usage: pack.py BUILD FILE.tar[.xz]")
    archive = Path(sys.argv[2])
    try:
        tree = from_build(Path(sys.argv[1]))
        pack(tree, archive)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"pack: {error}")
    lacks = ("" if tree.mpi else ", no MPI") + ("" if tree.baseline.exists() else ", no 1.0")
    print(f"{archive}: {archive.stat().st_size / 2**20:.1f} MiB{lacks}")


if __name__ == "__main__":
    main()
