"""The installed wheel, and the manual's programs."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sides import PATIENCE_S

import ipccache

HERE = Path(__file__).resolve().parent
TOP = HERE.parents[1]
PACKAGE = Path(ipccache.__file__).parent


def run(*command, **environment):
    result = subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S * 2,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def python(program, *before, **environment):
    return run(*before, sys.executable, "-c", program, **environment)


def test_it_is_installed_typed_and_needs_nothing():
    assert not PACKAGE.is_relative_to(TOP / "python")
    assert (PACKAGE / "py.typed").exists() and (PACKAGE / "_native.pyi").exists()
    assert not importlib.metadata.requires("ipccache")
    assert importlib.metadata.version("ipccache") == ipccache.__version__
    program = (
        "import ipccache, sys; print(ipccache.open(ipccache.share([1])).value,"
        "{'numpy', 'torch', 'cupy', 'jax'} & set(sys.modules))"
    )
    assert python(program) == "[1] set()\n"


def test_a_framework_can_be_imported_after_it():
    assert python("import ipccache, torch, jax") == ""


def test_a_framework_that_the_holder_lacks_is_named():
    program = """if True:
        import ipccache, numpy, sys
        loan = ipccache.share(numpy.ones(1))
        sys.modules["torch"] = None
        try:
            ipccache.open(loan, framework="torch")
        except ipccache.Error as error:
            print(error)"""
    assert "pass framework=" in python(program)


LIBRARIES = """import ipccache
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libipccache.so" in line})"""


def test_it_carries_the_command_and_shares_the_preloaded_library():
    assert json.loads(run("ipccache", "ps", "--json"))["processes"] == []
    preloaded = python(LIBRARIES, sys.executable, "-m", "ipccache", "run", "--")
    assert preloaded == f"{(PACKAGE / 'lib/libipccache.so.1').resolve()}\n"


@pytest.mark.parametrize("way", ["loaded", "preloaded"])
def test_it_uses_a_library_that_is_there_already(tmp_path, way):
    other = shutil.copy(PACKAGE / "lib/libipccache.so.1", tmp_path)
    if way == "loaded":
        assert python(f"import ctypes; ctypes.CDLL({other!r})\n{LIBRARIES}") == f"{other}\n"
    else:
        assert python(LIBRARIES, LD_PRELOAD=other) == f"{other}\n"


def test_a_process_exits_cleanly_with_loans_open_and_threads_waiting():
    program = """if True:
        import ipccache, numpy, threading
        held = ipccache.open(ipccache.share(numpy.ones(9)), on_owner_exit=print)
        lost = ipccache.share(numpy.ones(9))
        def churn():
            while True:
                ipccache.open(ipccache.share(numpy.ones(9))).close()
                lost.wait(0.0001)
        for work in (lost.wait, churn, churn):
            threading.Thread(target=work, daemon=True).start()
        lost.wait(0.03)"""
    for _ in range(5):
        assert python(program) == ""


@pytest.mark.parametrize("name, says", [("weight_sync", "has the"), ("loader", "arrived whole")])
def test_the_manuals_programs(rig, name, says):
    program = TOP / f"examples/python/{name}.py"
    assert f"```python\n{program.read_text()}```" in (TOP / "docs/python.md").read_text()
    environment = rig.environment()
    if rig.name == "double":
        folders = [HERE / "on_double", HERE, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = ":".join(map(str, folders))
    assert says in run(sys.executable, "-B", program, **environment)
