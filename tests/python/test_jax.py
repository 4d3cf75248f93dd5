"""JAX, on the CPU and on a GPU. It is imported only after the fork."""

import gc
import os

import numpy
import pytest
import torch
from sides import PATIENCE_S, between, lend, passes, refused

import ipccache

DTYPES = ["bool", "int8", "uint16", "int32", "float16", "bfloat16", "float32", "complex64"]
DTYPES += ["float8_e4m3fn", "float8_e5m2"]


@pytest.fixture(autouse=True)
def _platform(platform, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", platform)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("platform", ["cpu", "cuda"][: 1 + metafunc.config.option.gpu])


def test_every_dtype_and_shape_arrives():
    def make():
        import jax.numpy as jnp

        arrays = [jnp.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES]
        return [*arrays, jnp.zeros((0, 3)), jnp.float32(2)]

    def check(arrays):
        for array, wanted in zip(arrays, make(), strict=True):
            assert (type(array), array.dtype) == (type(wanted), wanted.dtype)
            assert array.devices() == wanted.devices() and numpy.array_equal(array, wanted)

    passes(None, make, check)


@pytest.mark.parametrize("closed", [True, False])
def test_computations_on_both_sides_are_ordered(closed):
    def slow(array):
        import jax

        return jax.lax.fori_loop(0, 200, lambda _, x: x * 0 + array + (x < -1), array)

    def owner(link):
        import jax.numpy as jnp

        for step in range(5):
            loan = lend(link, slow(jnp.full(1 << 18, step)))
            assert loan.wait(PATIENCE_S)
            # It takes the memory that the loan has just given back.
            ipccache.share(jnp.full(1 << 18, 99).block_until_ready()).cancel()

    def holder(link):
        results = []
        for _ in range(5):
            borrowed = ipccache.open(link.recv_bytes())
            results.append(slow(borrowed.value))
            if closed:
                borrowed.close()
            del borrowed
            while not closed and not link.poll(0.01):
                gc.collect()  # JAX lets go of a buffer at its next call, or in a collection.
        assert [(int(r.min()), int(r.max())) for r in results] == [(i, i) for i in range(5)]

    between(None, owner, holder)


def test_pytorch_and_jax_take_each_others_arrays(platform):
    def make():
        import jax.numpy as jnp

        return jnp.arange(4, dtype=jnp.bfloat16)

    def check(array):
        assert "bfloat16" in str(array.dtype) and array.tolist() == [0, 1, 2, 3]
        assert type(array).__module__.startswith(wanted)

    wanted = "torch"
    passes(None, make, check, framework=wanted)
    wanted = "jax"
    passes(None, lambda: torch.arange(4, device=platform).bfloat16(), check, framework=wanted)


def test_what_jax_would_change_is_refused(platform):
    def side():
        assert "JAX_ENABLE_X64" not in os.environ
        token = bytes(ipccache.share(torch.arange(4, device=platform)))
        refused("UNSUPPORTED", "JAX_ENABLE_X64", ipccache.open, token, framework="jax")
        token = bytes(ipccache.share(torch.ones(4, 4, device=platform)[::2, ::2]))
        refused("UNSUPPORTED", "JAX cannot take", ipccache.open, token, framework="jax")
        assert ipccache.open(token).value.sum() == 4

    between(None, side)
