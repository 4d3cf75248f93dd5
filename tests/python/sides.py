"""Runs the sides of a test, each in a process of its own."""

import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from multiprocessing.connection import wait

import pytest

import ipccache

PATIENCE_S = 120
FORK = multiprocessing.get_context("fork")


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def refused(status, match, call, *args, **options):
    with pytest.raises(ipccache.Error, match=match) as caught:
        call(*args, **options)
    assert caught.value.status == status


def hang_up(link):
    """Waits until the other side has gone."""
    with pytest.raises((EOFError, ConnectionError)):
        link.recv_bytes()


def lend(link, value, **options):
    loan = ipccache.share(value, **options)
    link.send_bytes(bytes(loan))
    return loan


def _run(side, rig, mine, everyones):
    try:
        for end in everyones:
            if end not in mine:
                end.close()
        gc.freeze()
        faulthandler.dump_traceback_later(PATIENCE_S + 10, file=sys.__stderr__)
        warnings.simplefilter("error", RuntimeWarning)
        if rig:
            rig.start()
        side(*mine)
    except BaseException:
        traceback.print_exc()
        sys.exit(1)


def between(rig, owner, *holders, killed=()):
    """The owner gets a link to each holder. The sides in `killed` must end by SIGKILL."""
    pipes = [FORK.Pipe() for _ in holders]
    ends = [end for pipe in pipes for end in pipe]
    sides = [(owner, ends[::2]), *((side, [pipe[1]]) for side, pipe in zip(holders, pipes))]
    processes = [FORK.Process(target=_run, args=(side, rig, mine, ends)) for side, mine in sides]
    expected = [-signal.SIGKILL if side in killed else 0 for side, _ in sides]
    for process in processes:
        process.start()
    for end in ends:
        end.close()
    deadline = time.monotonic() + PATIENCE_S + 20
    while time.monotonic() < deadline and (running := [p for p in processes if p.is_alive()]):
        if any(p.exitcode not in (None, code) for p, code in zip(processes, expected)):
            deadline = min(deadline, time.monotonic() + 3)
        wait([process.sentinel for process in running], 0.1)
    for process in processes:
        if process.is_alive():
            process.terminate()
        process.join()
    assert [process.exitcode for process in processes] == expected


def alone(side, rig=None):
    between(rig, side)


def passes(rig, make, check, **options):
    """The owner lends what make() gives, and the holder checks what arrives."""

    def owner(link):
        loan = lend(link, make())
        assert loan.wait(PATIENCE_S) and loan.finished == 1

    def holder(link):
        with ipccache.open(link.recv_bytes(), **options) as value:
            check(value)

    between(rig, owner, holder)
