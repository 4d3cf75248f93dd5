"""Tests of the installed package. Each runs its sides in forked processes, so this one never
starts a GPU runtime or shares anything. None of them may call pidfd_getfd."""

import os
import tempfile
from pathlib import Path

import pytest
import rigs
from sandbox import forbid_pidfd_getfd


def pytest_addoption(parser):
    parser.addoption("--double", type=Path, help="the CUDA double's folder: also test on that")
    parser.addoption("--gpu", action="store_true", help="also test on the GPU")


def pytest_configure(config):
    forbid_pidfd_getfd()
    os.environ.update(OMP_NUM_THREADS="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    config.addinivalue_line("markers", "gpu: needs --gpu")
    config.addinivalue_line("markers", "double: needs --double")


def pytest_generate_tests(metafunc):
    """`rig` is each kind of memory, and `device` each but the host's."""
    options = metafunc.config.option
    devices = [rigs.Double(options.double)] * bool(options.double) + [rigs.Gpu()] * options.gpu
    for name, chosen in ("rig", [rigs.Host(), *devices]), ("device", devices):
        if name in metafunc.fixturenames:
            only = {mark.name for mark in metafunc.definition.iter_markers()} & {"gpu", "double"}
            chosen = [rig for rig in chosen if not only or rig.name in only]
            metafunc.parametrize(name, chosen, ids=lambda rig: getattr(rig, "name", "none"))


def pytest_collection_modifyitems(config, items):
    """What the options leave out is not counted as skipped."""
    items[:] = [item for item in items if not item.get_closest_marker("skip")]


@pytest.fixture(autouse=True)
def _own_machine(monkeypatch):
    with tempfile.TemporaryDirectory() as scratch:
        monkeypatch.setenv("IPCCACHE_DIR", f"{scratch}/ipc")
        monkeypatch.setenv("DOUBLE_DIR", f"{scratch}/double")
        monkeypatch.setenv("DOUBLE_VIOLATION_EXIT", "9")
        yield
