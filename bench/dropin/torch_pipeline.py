"""PyTorch streams new tensors to another process by Pipe, without waiting for each. Knows nothing
of libipccache; prints one JSON object.

This process is the consumer. The producer is forked before CUDA starts.
"""

import json
import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing

BATCHES = 2000
BATCH_SHAPE = (256 * 1024 // 4,)
DEPTHS = (8, 64, 256)  # the most batches that are sent and not yet dropped
ROUNDS = 3


def produce(link: Connection) -> None:
    """The consumer sends a credit each time that it has dropped half a depth of batches."""
    while depth := link.recv():
        credits = depth
        for value in range(BATCHES):
            if credits == 0:
                link.recv_bytes()
                credits = depth // 2
            link.send(torch.full(BATCH_SHAPE, value, dtype=torch.int32, device="cuda"))
            credits -= 1


def consume(link: Connection, depth: int) -> tuple[bool, float]:
    wrong = torch.zeros(BATCH_SHAPE, dtype=torch.bool, device="cuda")
    start = time.perf_counter()
    link.send(depth)
    granted = depth
    for value in range(BATCHES):
        batch = link.recv()
        wrong |= batch != value
        del batch
        if (value + 1) % (depth // 2) == 0 and granted < BATCHES:
            link.send_bytes(b"credit")
            granted += depth // 2
    right = not wrong.any().item()
    return right, round((time.perf_counter() - start) / BATCHES * 1e6, 1)


def main() -> None:
    context = torch.multiprocessing.get_context("fork")
    link, theirs = context.Pipe()
    producer = context.Process(target=produce, args=(theirs,), daemon=True)
    producer.start()
    theirs.close()

    right, _ = consume(link, max(DEPTHS))  # It starts CUDA, and allocates every segment.
    micros = {}
    for depth in DEPTHS:
        rounds = [consume(link, depth) for _ in range(ROUNDS)]
        right &= all(was_right for was_right, _ in rounds)
        micros[depth] = [took for _, took in rounds]
    link.send(None)
    producer.join()
    print(json.dumps({"right": right and producer.exitcode == 0, "batch_us": micros}))


if __name__ == "__main__":
    main()
