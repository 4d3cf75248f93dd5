"""Kills the owner, or the holder, of a stream of batches, and times what the other side sees.

    python3 bench/python/kills.py owner|holder [ROUNDS]

The survivor lasts for all rounds, and each has a new victim. Neither may call pidfd_getfd. It
prints a line of JSON, and exits 1 if a value is wrong and 77 without a GPU.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from sandbox import forbid_pidfd_getfd

import ipccache

BATCH_WORDS = 128 << 20  # 512 MiB, so that a single one that stayed pinned would show
AHEAD = 4
BUSY_CYCLES = 10_000_000  # about 5 ms, so that most kills find a stream waiting
HELPER_CONTEXT_MIB = 300
PATIENCE_S = 20


def produce(link: Connection) -> None:
    """Until the holder has gone."""
    loans: deque[ipccache.Loan] = deque()
    with contextlib.suppress(ConnectionError):
        for index in range(1, 1 << 30):
            batch = torch.zeros(BATCH_WORDS, dtype=torch.int32, device="cuda")
            torch.cuda._sleep(BUSY_CYCLES)
            loans.append(ipccache.share((index, batch.fill_(index))))
            link.send_bytes(bytes(loans[-1]))
            # The holder sends nothing, so its pipe becomes readable when it dies.
            while len(loans) > AHEAD and not link.poll():
                if loans[0].wait(0.01):
                    loans.popleft()
    for loan in loans:
        loan.cancel()
        loan.wait()


def consume(link: Connection, began: Callable[[], None]) -> int:
    """Until the owner has gone. Gives how many batches were reported as incomplete."""
    results = []
    with contextlib.suppress(EOFError, ConnectionError, ipccache.Error):
        while True:
            borrowed = ipccache.open(link.recv_bytes(), on_owner_exit=lambda complete: None)
            with borrowed as (index, batch):
                results.append((borrowed, (batch == index).all()))
            if len(results) == 3 * AHEAD:
                began()
    torch.cuda.synchronize()
    incomplete = 0
    for borrowed, right in results:
        try:
            borrowed.wait()
        except ipccache.Error:
            incomplete += 1
            continue
        if not right:
            sys.exit("WRONG: a batch that was called complete")
    return incomplete


def free_mib() -> int:
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0] >> 20)


def memory_back(baseline: int, slack: int) -> int:
    """Waits until it is, and gives how many MiB are still missing."""
    deadline = time.monotonic() + PATIENCE_S
    while (missing := baseline - free_mib()) > slack and time.monotonic() < deadline:
        time.sleep(0.01)
    return missing


def play(role: str, link: Connection, began: Callable[[], None]) -> int:
    if role == "holder":
        return consume(link, began)
    produce(link)
    return 0


def survive(role: str, director: Connection, links: socket.socket, rounds: int) -> None:
    if not torch.cuda.is_available():
        sys.exit(77)
    # Loading the kernels takes device memory, which is no part of what is measured.
    warm = torch.zeros(BATCH_WORDS, dtype=torch.int32, device="cuda").fill_(1)
    with ipccache.open(bytes(ipccache.share(warm))) as own:
        torch.cuda._sleep(1)
        (own == 1).all().item()
    del warm, own
    while torch.cuda.memory_allocated():
        time.sleep(0.01)
    baseline = free_mib()
    director.send(None)
    for _ in range(rounds):
        with Connection(socket.recv_fds(links, 1, 1)[1][0]) as link:
            incomplete = play(role, link, lambda: director.send(None))
        noticed = time.monotonic()
        missing = memory_back(baseline, HELPER_CONTEXT_MIB)
        director.send((noticed, time.monotonic(), missing, incomplete))
    director.send(memory_back(baseline, 0))


def one_round(victim_role: str, survivor: Connection, links: socket.socket) -> tuple[Any, ...]:
    context = multiprocessing.get_context("fork")  # This process never starts CUDA.
    (survivors_end, victims_end), (began, beginning) = context.Pipe(), context.Pipe()
    socket.send_fds(links, [b"."], [survivors_end.fileno()])
    survivors_end.close()
    victim = context.Process(
        target=play, args=(victim_role, victims_end, lambda: beginning.send(None)), daemon=True
    )
    victim.start()
    victims_end.close()
    beginning.close()
    (began if victim_role == "holder" else survivor).recv()
    time.sleep(random.uniform(0, 0.05))
    assert victim.pid
    killed = time.monotonic()
    os.kill(victim.pid, signal.SIGKILL)
    if not survivor.poll(2 * PATIENCE_S):
        sys.exit("FAILED: the survivor hangs")
    noticed, returned, missing, incomplete = survivor.recv()
    victim.join()
    return (noticed - killed) * 1e3, (returned - killed) * 1e3, missing, incomplete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("victim", choices=("owner", "holder"))
    parser.add_argument("rounds", type=int, nargs="?", default=20)
    args = parser.parse_args()
    role = "holder" if args.victim == "owner" else "owner"
    forbid_pidfd_getfd()
    random.seed(1)
    (survivor, director), (links, survivors_links) = multiprocessing.Pipe(), socket.socketpair()
    process = multiprocessing.get_context("fork").Process(
        target=survive, args=(role, director, survivors_links, args.rounds), daemon=True
    )
    process.start()
    director.close()
    try:
        survivor.recv()
        noticed, returned, missing, incomplete = zip(
            *(one_round(args.victim, survivor, links) for _ in range(args.rounds))
        )
        left = survivor.recv()
    except EOFError:
        process.join(1)
        sys.exit(77 if process.exitcode == 77 else 1)
    figures = {
        "rounds": args.rounds,
        "slowest_notice_ms": max(noticed),
        "slowest_return_ms": max(returned),
        "most_missing_mib": max(missing),
        "missing_at_end_mib": left,
        "incomplete_batches": sum(incomplete),
    }
    print(json.dumps({args.victim: figures}))


if __name__ == "__main__":
    main()
