"""What needs a framework that runs on a GPU: CuPy, and PyTorch's streams and allocators."""

import os
import subprocess
import sys

import numpy
import pytest
import torch
from sides import PATIENCE_S, between, lend, passes, refused

import ipccache

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 200_000_000  # a tenth of a second


def test_cupy_keeps_dtypes_strides_and_overlap(device):
    def make():
        import cupy
        import ml_dtypes

        base = cupy.arange(60).reshape(3, 4, 5)
        halves = cupy.asarray(numpy.arange(4).astype(ml_dtypes.bfloat16))
        views = base.T, base[1], base[::-1, 1:, ::-2], base[:0], base[1, 1, 1]
        return [*views, halves, *(base.astype(kind) for kind in "?bBhHiIqQefdFD")]

    def check(arrays):
        for array, wanted in zip(arrays, make(), strict=True):
            assert (type(array), array.dtype) == (type(wanted), wanted.dtype)
            assert array.strides == wanted.strides or not array.size
            assert numpy.array_equal(array.get(), wanted.get())
        arrays[1][1, 1] = -1
        assert arrays[0][1, 1, 1] == -1 and arrays[0].data.mem is arrays[1].data.mem

    passes(None, make, check)


def test_cupy_and_pytorch_take_each_others_arrays_on_their_current_streams(device):
    def owner(link):
        import cupy

        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(1000, device="cuda")
            for _ in range(3):
                torch.cuda._sleep(BUSY_CYCLES)
                assert lend(link, tensor.add_(1)).wait(PATIENCE_S)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            array = cupy.zeros(1000)
            for _ in range(2):
                with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                    torch.cuda._sleep(BUSY_CYCLES)
                array += 1
                assert lend(link, array).wait(PATIENCE_S)

    def holder(link):
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            for step in (1, 2):
                with ipccache.open(link.recv_bytes(), framework="cupy") as array:
                    assert type(array) is cupy.ndarray and array.sum() == 1000 * step
            with ipccache.open(link.recv_bytes(), framework="dlpack") as array:
                assert cupy.from_dlpack(array).sum() == 3000
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in (1, 2):
                with ipccache.open(link.recv_bytes(), framework="torch") as tensor:
                    assert tensor.sum() == 1000 * step

    between(None, owner, holder)


def test_cupys_async_pool_is_refused_with_the_remedy(device):
    def side():
        import cupy

        cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
        refused("UNSUPPORTED", "MemoryPool", ipccache.share, cupy.ones(4))

    between(None, side)


@pytest.mark.parametrize("expandable", [False, True])
def test_dropped_tensors_are_not_reused_early(device, expandable, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    sizes = [(1 + index * 7 % 13) << 20 for index in range(60)]

    def owner(link):
        for index, size in enumerate(sizes):
            torch.cuda._sleep(BUSY_CYCLES // 100)
            lend(link, torch.full((size,), index, device="cuda"))
            if index % 10 == 9:
                torch.cuda.empty_cache()
        assert all(s["is_expandable"] == expandable for s in torch.cuda.memory_snapshot())
        assert all(loan.wait(PATIENCE_S) for loan in ipccache.loans())

    def holder(link):
        side, wrong = torch.cuda.Stream(), []
        for index in range(len(sizes)):
            tensor = ipccache.open(link.recv_bytes()).value
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):  # It is dropped on another stream than it came on.
                torch.cuda._sleep(BUSY_CYCLES // 50)
                wrong.append((tensor != index).any())
                del tensor
        torch.cuda.synchronize()
        assert not torch.stack(wrong).any()

    between(None, owner, holder)


def test_pytorchs_async_allocator_is_refused_with_a_remedy_that_works(device):
    def run(setting):
        program = "import ipccache, torch; ipccache.share(torch.ones(1, device='cuda'))"
        environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": setting}
        command = [sys.executable, "-c", program]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "PYTORCH_CUDA_ALLOC_CONF=backend:native" in run("backend:cudaMallocAsync").stderr
    result = run("backend:native")
    assert (result.returncode, result.stderr) == (0, "")


def test_an_out_of_memory_error_comes_after_a_reclaim(device):
    """So the program's own second try succeeds, although a holder had the memory mapped."""
    import ipccache.torch

    def owner(link):
        ipccache.torch.install()
        link.recv()
        size = torch.cuda.mem_get_info()[0] * 6 // 10
        link.send(torch.empty(size, dtype=torch.uint8, device="cuda"))
        link.recv()
        assert all(loan.wait(PATIENCE_S) for loan in ipccache.loans())
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(size + (1 << 30), dtype=torch.uint8, device="cuda")
        torch.empty(size + (1 << 30), dtype=torch.uint8, device="cuda")
        link.send(None)

    def holder(link):
        link.send(torch.ones(1, device="cuda").item())
        link.send(link.recv().numel())
        link.recv()

    between(None, owner, holder)
