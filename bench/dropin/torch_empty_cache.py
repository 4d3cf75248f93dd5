"""Times PyTorch's empty_cache() of segments that were shared with another process, which has
dropped them. Knows nothing of libipccache; prints one JSON object.

This process is the producer. The consumer is spawned, since a forked one would leave without
running exit handlers, and so without printing any library's counters.
"""

import itertools
import json
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing

SEGMENT_MIB = 20  # PyTorch gives a tensor of 10 MiB or more a segment of its own.
COUNTS = (16, 91)
SENDS = (1, 3)  # of each tensor, one straight after the other
ROUNDS = 3
MATRIX_SIDE = 8192
STEP_PRODUCTS = 15  # about 0.3 s on an H100


def consume(link: Connection) -> None:
    """When busy it queues a step of matrix products, waits for it, and starts the next."""
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE, device="cuda")
    product = torch.mm(matrix, matrix)
    torch.cuda.synchronize()
    link.send("ready")
    while case := link.recv():
        count, sends, busy = case
        right = True
        for value in range(count):
            for _ in range(sends):
                right &= link.recv()[-1].item() == value
        for step in itertools.count():
            for _ in range(STEP_PRODUCTS if busy else 0):
                torch.mm(matrix, matrix, out=product)
            if step == 0:
                link.send(right)
            torch.cuda.synchronize()
            if not busy or link.poll():
                break
        link.recv()
        link.send("idle")


def segments_freed() -> int:
    return int(torch.cuda.memory_stats()["segment.all.freed"])


def share(link: Connection, count: int, sends: int) -> bool:
    """Gives the consumer's verdict, once it has dropped them all."""
    size = (SEGMENT_MIB << 18,)
    tensors = [torch.full(size, value, dtype=torch.int32, device="cuda") for value in range(count)]
    for tensor in tensors:
        for _ in range(sends):
            link.send(tensor)
    return bool(link.recv())


def one_round(link: Connection, count: int, sends: int, busy: bool) -> tuple[bool, float]:
    link.send((count, sends, busy))
    right = share(link, count, sends)
    torch.cuda.ipc_collect()
    before, start = segments_freed(), time.perf_counter()
    torch.cuda.empty_cache()
    millis = (time.perf_counter() - start) * 1e3
    if (freed := segments_freed() - before) < count:
        raise RuntimeError(f"empty_cache() freed {freed} segments of {count}")
    link.send("done")
    link.recv()
    return right, round(millis, 2)


def main() -> None:
    context = torch.multiprocessing.get_context("spawn")
    link, theirs = context.Pipe()
    consumer = context.Process(target=consume, args=(theirs,), daemon=True)
    consumer.start()
    theirs.close()
    torch.zeros(1, device="cuda")
    link.recv()

    right, millis = True, {}
    for sends, busy, count in itertools.product(SENDS, (False, True), COUNTS):
        rounds = [one_round(link, count, sends, busy) for _ in range(ROUNDS)]
        right &= all(was_right for was_right, _ in rounds)
        case = f"{count} sent {sends}x, {'busy' if busy else 'idle'}"
        millis[case] = [took for _, took in rounds]
    link.send(None)
    consumer.join()
    print(json.dumps({"right": right and consumer.exitcode == 0, "millis": millis}))


if __name__ == "__main__":
    main()
