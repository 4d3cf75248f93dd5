"""Times ipccache beside torch.multiprocessing, on the same work, and checks every value.

    python3 bench/python/handover.py [CASE...]

Each run has two fresh processes. Ours may not call pidfd_getfd. It prints a line of JSON for each
case, and exits 1 if a value is wrong and 77 without a GPU.
"""

from __future__ import annotations

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.multiprocessing
from sandbox import forbid_pidfd_getfd

import ipccache
import ipccache.torch

WEIGHTS, WEIGHT_ELEMENTS = 300, int(3.6 * 2**30) // 300 // 2
SMALL_TENSORS, SMALL_WORDS = 10_000, 32 << 10
BATCHES, BATCH_WORDS = 2000, 64 << 10
BUSY_CYCLES = 100_000  # about 50 us

Figures = dict[str, float]


class ByTorch:
    """One end of a pipe. Its holder answers when it has dropped the tensors."""

    def __init__(self, link: Any) -> None:
        self.link, self.send, self.receive = link, link.send, link.recv

    def hand_over(self, value: Any) -> None:
        self.link.send(value)
        self.link.recv_bytes()

    def take_over(self, use: Callable[[Any], object]) -> None:
        use(self.link.recv())
        torch.cuda.synchronize()
        self.link.send_bytes(b"")

    def use_next(self, use: Callable[[Any], object]) -> None:
        use(self.receive())


class ByLoan:
    def __init__(self, link: Any) -> None:
        self.link = link

    def send(self, value: Any) -> None:
        self.link.send_bytes(bytes(ipccache.share(value)))

    def hand_over(self, value: Any) -> None:
        loan = ipccache.share(value)
        self.link.send_bytes(bytes(loan))
        loan.wait()

    def use_next(self, use: Callable[[Any], object]) -> None:
        with ipccache.open(self.link.recv_bytes()) as value:
            use(value)

    take_over = use_next


@contextmanager
def timed(times: list[float]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    times.append(time.perf_counter() - start)


def medians(unit: float, **series: list[float]) -> Figures:
    """The first of a series is cold, and is given apart."""
    first = {"first": series["time"][0] * unit}
    return {name: statistics.median(times[1:]) * unit for name, times in series.items()} | first


def pattern(index: int, count: int, dtype: Any) -> Any:
    """Small whole numbers, which bf16 holds exactly."""
    generator = torch.Generator("cuda").manual_seed(index)
    return torch.randint(100, (count,), generator=generator, device="cuda", dtype=dtype)


def require(right: Any, what: str) -> None:
    if not right:
        sys.exit(f"WRONG: {what}")


class Weights:
    """Timed from the send until the holder's copies are done. `step` has the allocations too."""

    def __init__(self, fresh: bool) -> None:
        self.fresh, self.steps = fresh, 12 if fresh else 20

    def own(self, way: Any) -> Figures:
        bases = [pattern(index, WEIGHT_ELEMENTS, torch.bfloat16) for index in range(WEIGHTS)]
        state: dict[str, Any] = {}
        times: list[float] = []
        steps: list[float] = []
        for step in range(self.steps):
            way.link.recv_bytes()
            with timed(steps):
                if self.fresh:
                    state.clear()
                    torch.cuda.ipc_collect()
                    torch.cuda.empty_cache()
                for index, base in enumerate(bases):
                    name = f"layers.{index}.weight"
                    state[name] = torch.add(base, step, out=state.get(name))
                torch.cuda.synchronize()
                with timed(times):
                    way.hand_over(state)
            way.link.send_bytes(b"")
        return medians(1e3, time=times, step=steps)

    def hold(self, way: Any) -> None:
        bases = [pattern(index, WEIGHT_ELEMENTS, torch.bfloat16) for index in range(WEIGHTS)]
        model = {f"layers.{i}.weight": torch.empty_like(base) for i, base in enumerate(bases)}

        def load(state: dict[str, Any]) -> None:
            for name, weight in model.items():
                weight.copy_(state[name])

        torch.cuda.synchronize()
        for step in range(self.steps):
            way.link.send_bytes(b"")
            way.take_over(load)
            way.link.recv_bytes()
            wrong = [(mine != base + step).any() for mine, base in zip(model.values(), bases)]
            require(not torch.stack(wrong).any(), f"the weights of step {step}")


class SmallTensors:
    """One list of separate tensors, which the holder gathers into one."""

    steps = 6

    def own(self, way: Any) -> Figures:
        rows = pattern(0, SMALL_TENSORS * SMALL_WORDS, torch.int32).split(SMALL_WORDS)
        tensors = [row.clone() for row in rows]
        times: list[float] = []
        for _ in range(self.steps):
            way.link.recv_bytes()
            torch._foreach_add_(tensors, 1)
            torch.cuda.synchronize()
            with timed(times):
                way.hand_over(tensors)
        return medians(1e3, time=times)

    def hold(self, way: Any) -> None:
        expected = pattern(0, SMALL_TENSORS * SMALL_WORDS, torch.int32)
        gathered = torch.empty_like(expected)
        for step in range(self.steps):
            way.link.send_bytes(b"")
            way.take_over(lambda tensors: torch.cat(tensors, out=gathered))
            require(torch.equal(gathered, expected.add_(1)), f"the tensors of step {step}")


class Batches:
    """Each is sent with its kernel still queued, and dropped at once. The last round is not timed:
    there a slow kernel comes before each, so that a holder which did not wait would be wrong."""

    rounds = 6

    def own(self, way: Any) -> Figures:
        times: list[float] = []
        way.link.recv_bytes()
        for turn in range(self.rounds + 1):
            with timed(times):
                for index in range(turn * BATCHES, (turn + 1) * BATCHES):
                    if turn == self.rounds:
                        torch.cuda._sleep(BUSY_CYCLES)
                    way.send(torch.full((BATCH_WORDS,), index, dtype=torch.int32, device="cuda"))
                way.link.recv_bytes()
            way.link.recv_bytes()
        return medians(1e6 / BATCHES, time=times[:-1])

    def hold(self, way: Any) -> None:
        received = torch.empty(BATCHES, BATCH_WORDS, dtype=torch.int32, device="cuda")
        copies = [row.copy_ for row in received]
        way.link.send_bytes(b"")
        for turn in range(self.rounds + 1):
            for copy in copies:
                way.use_next(copy)
            torch.cuda.synchronize()
            way.link.send_bytes(b"")
            expected = torch.arange(turn * BATCHES, (turn + 1) * BATCHES, device="cuda")
            require((received == expected[:, None]).all(), f"the batches of round {turn}")
            way.link.send_bytes(b"")


# The work, whether the allocator has expandable segments, and whether it goes by a Queue.
CASES: dict[str, tuple[Any, bool, bool]] = {
    "weights": (Weights(fresh=False), False, False),
    "weights_expandable": (Weights(fresh=False), True, False),
    "new_weights": (Weights(fresh=True), False, False),
    "new_weights_expandable": (Weights(fresh=True), True, False),
    "small_tensors": (SmallTensors(), False, False),
    "batches": (Batches(), False, False),
    "queue": (Batches(), False, True),
}


def side(name: str, ours: bool, link: Any, queue: Any, results: Any) -> None:
    work, expandable, by_queue = CASES[name]
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{expandable}"
    if ours:
        forbid_pidfd_getfd()
    if not torch.cuda.is_available():
        sys.exit(77)
    torch.empty(1, device="cuda")
    require(torch.cuda.memory_snapshot()[0]["is_expandable"] == expandable, "the allocator")
    way: Any = ByLoan(link) if ours and not by_queue else ByTorch(link)
    if by_queue:
        way.send, way.receive = queue.put, queue.get
        if ours:
            ipccache.torch.install()
    if results is None:
        work.hold(way)
        link.send_bytes(b"")
    else:
        figures = work.own(way)
        link.recv_bytes()
        results.put(figures)


def measure(name: str, ours: bool) -> Figures:
    context = torch.multiprocessing.get_context("fork")  # This process never starts CUDA.
    ends, queue, results = context.Pipe(), context.Queue(), context.SimpleQueue()
    start = functools.partial(context.Process, target=side, daemon=True)
    sides = [start(args=(name, ours, end, queue, to)) for end, to in zip(ends, (results, None))]
    for process in sides:
        process.start()
    while any(process.exitcode != 0 for process in sides):
        for process in sides:
            process.join(0.1)
            if process.exitcode:
                sys.exit(process.exitcode if process.exitcode == 77 else 1)
    figures: Figures = results.get()
    return figures


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"no case {unknown.pop()!r}; there are: {' '.join(CASES)}")
    for name in sys.argv[1:] or CASES:
        figures = {"ipccache": measure(name, True), "torch": measure(name, False)}
        print(json.dumps({name: figures}), flush=True)


if __name__ == "__main__":
    main()
