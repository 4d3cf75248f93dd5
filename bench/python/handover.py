"""Hands 1 GiB of expandable_segments memory to another process: by the Python example, and by
torch.multiprocessing. Then checks the example with views, streams, empty_cache and CuPy.

    PYTHONPATH=examples/python LD_LIBRARY_PATH=build/default/lib python3 bench/python/handover.py

Exits 1 if the target is missed or a check fails, and 77 without a GPU.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy
import torch
import torch.multiprocessing
from ipccache_tensor import borrow, lend

WORDS = 1 << 28
HANDOVERS = 100
TARGET = 10
BUSY_CYCLES = 100_000_000  # tens of milliseconds


def filled(value: int) -> Any:
    return torch.full((WORDS,), value, dtype=torch.int32, device="cuda")


def expect(ok: object, what: str) -> None:
    if not ok:
        sys.exit(f"FAILED: {what}")


def by_torch(link: Connection, tensor: Any) -> None:
    link.send(tensor)
    link.recv_bytes()


def by_example(link: Connection, tensor: Any) -> None:
    lend(link, tensor, torch.cuda.current_stream())


def time_handovers(link: Connection, hand_over: Callable[[Connection, Any], None]) -> float:
    """Each time runs from the send until the holder has read a value and dropped the tensor."""
    tensor, micros = filled(0), []
    segments = torch.cuda.memory_snapshot()
    expect(all(segment["is_expandable"] for segment in segments), "expandable_segments is on")
    for value in range(HANDOVERS):
        tensor[-1] = value
        torch.cuda.synchronize()
        start = time.perf_counter()
        hand_over(link, tensor)
        micros.append((time.perf_counter() - start) * 1e6)
    median = statistics.median(micros)
    print(f"{hand_over.__name__}: median {median:.0f} us, first {micros[0]:.0f} us", flush=True)
    return median


def hold_timed(link: Connection) -> None:
    for value in range(HANDOVERS):
        with borrow(link, torch.cuda.current_stream()) as memory:
            expect(torch.as_tensor(memory)[-1].item() == value, "the value by the example")
            del memory
    for value in range(HANDOVERS):
        expect(link.recv()[-1].item() == value, "the value by torch.multiprocessing")
        link.send_bytes(b"")


def own_checked(link: Connection) -> None:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for value in range(3):  # The same address each time, with other memory behind it.
            tensor = filled(-1)
            torch.cuda._sleep(BUSY_CYCLES)
            tensor.fill_(value)
            lend(link, tensor, stream)
            expect(tensor.min().item() == tensor.max().item() == value + 10, "the holder's writes")
            del tensor
            torch.cuda.empty_cache()
        lend(link, torch.arange(24.0, device="cuda").view(4, 6)[1:, ::2].T, stream)


def own_cupy(link: Connection) -> None:
    import cupy  # after the fork

    wanted = numpy.arange(1 << 20)
    array = cupy.asarray(wanted)
    lend(link, array[::-3], cupy.cuda.get_current_stream())
    wanted[::-3] = -1
    expect(numpy.array_equal(array.get(), wanted), "the holder's writes by CuPy")
    lend(link, filled(7), torch.cuda.current_stream())


def hold_checked(link: Connection) -> None:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for value in range(3):
            with borrow(link, stream) as memory:
                tensor = torch.as_tensor(memory)
                expect(tensor.min().item() == tensor.max().item() == value, "a busy owner's values")
                torch.cuda._sleep(BUSY_CYCLES)
                tensor.fill_(value + 10)
            del tensor, memory
        with borrow(link, stream) as memory:
            wanted = torch.arange(24.0).view(4, 6)[1:, ::2].T
            expect(torch.equal(torch.as_tensor(memory).cpu(), wanted), "a strided view")


def hold_cupy(link: Connection) -> None:
    import cupy

    with borrow(link, cupy.cuda.get_current_stream()) as memory:
        array = cupy.asarray(memory)
        expect(numpy.array_equal(array.get(), numpy.arange(1 << 20)[::-3]), "a reversed CuPy view")
        array.fill(-1)
    with borrow(link, cupy.cuda.get_current_stream()) as memory:
        expect((cupy.asarray(memory)[-1000:].get() == 7).all(), "a PyTorch tensor in CuPy")


def hold(link: Connection, owners_end: Connection) -> None:
    owners_end.close()
    if torch.cuda.is_available():
        filled(0)[-1].item()  # Starting CUDA is no part of the first handover.
        link.send_bytes(b"")
        hold_timed(link)
        hold_checked(link)
        hold_cupy(link)


def main() -> int:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    context = torch.multiprocessing.get_context("fork")  # before CUDA starts
    link, holders_end = context.Pipe()
    holder = context.Process(target=hold, args=(holders_end, link), daemon=True)
    holder.start()
    holders_end.close()
    if not torch.cuda.is_available():
        print("skipped: PyTorch finds no GPU")
        return 77
    filled(0)
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    link.recv_bytes()

    ours = time_handovers(link, by_example)
    ratio = time_handovers(link, by_torch) / ours
    print(f"{ratio:.1f}x, target {TARGET}x: {'met' if ratio >= TARGET else 'MISSED'}", flush=True)
    torch.cuda.ipc_collect()
    own_checked(link)
    print("views, streams and empty_cache: right", flush=True)
    own_cupy(link)
    holder.join()
    expect(holder.exitcode == 0, "the holder")
    print("CuPy: right")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
