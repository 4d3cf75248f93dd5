"""PyTorch hands tensors to another process. Knows nothing of libipccache; prints one JSON object.

This process is the consumer. Its producers are forked before CUDA starts.
"""

import json
import os
import signal
import statistics
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.multiprocessing

MIB = 1 << 20
TIMED_MIB = (1, 1024)
HANDOVERS = 300
LARGE_MIB = 4096
ROUNDS = 8
SETTLE_SECONDS = 15


def filled(mib: int, value: int) -> Any:
    return torch.full((mib * MIB // 4,), value, dtype=torch.int32, device="cuda")


def holds(tensor: Any, value: int) -> bool:
    return bool(tensor.min().item() == value and tensor.max().item() == value)


def free_mib() -> int:
    return int(torch.cuda.mem_get_info()[0]) // MIB


def empty_cache() -> None:
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()


def produce_timed(link: Connection, queues: list[Any]) -> None:
    """Each time runs from the send until the consumer has used the tensor and dropped it."""
    micros = {}
    for mib in TIMED_MIB:
        tensor, piped, queued = filled(mib, mib), [], []
        for _ in range(HANDOVERS):
            start = time.perf_counter()
            link.send(tensor)
            link.recv_bytes()
            piped.append(time.perf_counter() - start)
        for value in range(HANDOVERS):
            tensor = filled(mib, value)
            start = time.perf_counter()
            queues[0].put(tensor)
            queues[1].get()
            queued.append(time.perf_counter() - start)
        micros[f"handover of {mib} MiB, reused, by Pipe"] = statistics.median(piped) * 1e6
        micros[f"handover of {mib} MiB, new, by Queue"] = statistics.median(queued) * 1e6
    link.send(micros)


def consume_timed(link: Connection, queues: list[Any]) -> dict[str, Any]:
    link.send("timed")
    right = True
    for mib in TIMED_MIB:
        for _ in range(HANDOVERS):
            right &= link.recv()[-1].item() == mib
            link.send_bytes(b"dropped")
        for value in range(HANDOVERS):
            right &= queues[0].get().max().item() == value
            queues[1].put("dropped")
    return {"handover_us": link.recv(), "right": right}


def produce_rounds(link: Connection) -> None:
    """Each tensor takes the place of the last, and differs from it only in its contents."""
    before, held, millis = free_mib(), [], []
    for value in range(ROUNDS):
        link.send(filled(LARGE_MIB, value))
        link.recv_bytes()
        start = time.perf_counter()
        empty_cache()
        millis.append(round((time.perf_counter() - start) * 1e3, 1))
        held.append(before - free_mib())
    link.send({"held_after_empty_cache_mib": max(held), "empty_cache_ms": millis})


def consume_rounds(link: Connection) -> dict[str, Any]:
    link.send("rounds")
    right = True
    for value in range(ROUNDS):
        right &= holds(link.recv(), value)
        link.send_bytes(b"dropped")
    return {"right": right, **link.recv()}


def produce(link: Connection, queues: list[Any]) -> None:
    """Does what the consumer asks for. A number asks for two tensors, kept until it is killed."""
    while (task := link.recv()) in ("rounds", "timed"):
        if task == "rounds":
            produce_rounds(link)
        else:
            produce_timed(link, queues)
    tensors = [filled(LARGE_MIB, task), filled(LARGE_MIB, task + 1)]
    link.send(tensors)
    link.recv_bytes()


def consume_and_kill(link: Connection, producer: Any, value: int) -> bool:
    """One tensor has been dropped when its producer dies, and the other is still in use."""
    link.send(value)
    dropped, kept = link.recv()
    right = holds(dropped, value)
    del dropped
    os.kill(producer.pid, signal.SIGKILL)
    producer.join()
    time.sleep(0.3)
    return right and holds(kept, value + 1)


def settle(before: int) -> dict[str, Any]:
    """Waits, with no further IPC call, for the GPU to be as free as before the producers began."""
    start, returned = time.perf_counter(), None
    while True:
        held, seconds = before - free_mib(), round(time.perf_counter() - start, 4)
        if returned is None and held < LARGE_MIB // 2:
            returned = round(seconds * 1e3, 1)
        if held <= 0 or seconds > SETTLE_SECONDS:
            return {"tensors_back_ms": returned, "held_at_end_mib": held, "settled_s": seconds}
        time.sleep(0.005)


def main() -> None:
    context = torch.multiprocessing.get_context("fork")
    queues, producers = [context.Queue(), context.Queue()], []
    for _ in range(2):
        link, theirs = context.Pipe()
        producer = context.Process(target=produce, args=(theirs, queues), daemon=True)
        producer.start()
        theirs.close()
        producers.append((link, producer))

    first = producers[0][0]
    # The kernels and the scratch memory that the checks need must not count as pinned.
    for mib in (*TIMED_MIB, LARGE_MIB):
        holds(filled(mib, 0), 0)
    empty_cache()
    before = free_mib()

    rounds, timed = consume_rounds(first), consume_timed(first, queues)
    kills = [consume_and_kill(*producers[0], 100), consume_and_kill(*producers[1], 200)]
    empty_cache()
    right = all([rounds["right"], timed["right"], *kills])
    print(json.dumps(rounds | timed | settle(before) | {"right": right}))


if __name__ == "__main__":
    main()
