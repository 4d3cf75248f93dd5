"""A loan's life: several holders, lost tokens, deaths, forks and threads."""

import gc
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from sides import FORK, PATIENCE_S, alone, between, die, hang_up, lend, refused, until

import ipccache


def watched(rig, value=1.0):
    """A tensor, and a weak reference to its memory."""
    tensor = rig.put(torch.full((1000,), value))
    return tensor, weakref.ref(tensor.untyped_storage())


def test_a_loan_that_is_dropped_and_opened_late_keeps_its_tensor_and_then_frees_it(rig):
    def owner(link):
        tensor, memory = watched(rig)
        token = bytes(ipccache.share(tensor))
        del tensor
        gc.collect()
        for _ in range(50):
            ipccache.share(watched(rig, 2.0)[0]).cancel()
        assert memory() is not None and len(ipccache.loans()) == 1
        link.send_bytes(token)
        until(lambda: memory() is None)  # with no further call

    def holder(link):
        assert ipccache.open(link.recv_bytes()).value.sum() == 1000
        hang_up(link)

    between(rig, owner, holder)


def test_an_unclosed_loan_lasts_as_long_as_any_view(rig):
    def owner(link):
        loan = lend(link, [rig.put(torch.ones(9)), rig.put(torch.ones(9))])
        link.recv()
        assert not loan.wait(0) and not loan.wait(0.01)
        link.send(None)
        assert loan.wait(PATIENCE_S) and (loan.finished, loan.died) == (1, 0)

    def holder(link):
        view = ipccache.open(link.recv_bytes()).value[1][3:]
        link.send(None)
        link.recv()
        del view
        hang_up(link)

    between(rig, owner, holder)


def test_it_waits_for_every_holder_and_outlasts_one_that_dies(rig):
    def owner(*links):
        loan = ipccache.share(rig.put(torch.ones(9)), holders=3)
        for link in links:
            assert not loan.wait(0)
            link.send_bytes(bytes(loan))
            assert link.recv() == 9
        until(lambda: (loan.finished, loan.died) == (1, 1))
        assert not loan.wait(0) and "1 holding" in repr(loan)
        links[0].send(None)
        assert loan.wait(PATIENCE_S) and (loan.finished, loan.died) == (2, 1)

    def slow(link):
        with ipccache.open(link.recv_bytes()) as tensor:
            link.send(tensor.sum().item())
            link.recv()

    def quick(link):
        with ipccache.open(link.recv_bytes()) as tensor:
            link.send(tensor.sum().item())

    def dying(link):
        with ipccache.open(link.recv_bytes()) as tensor:
            link.send(tensor.sum().item())
            die()

    between(rig, owner, slow, dying, quick, killed=[dying])


def test_a_stopped_holder_holds_up_no_other_loan():
    def owner(stopped, running):
        first = lend(stopped, numpy.ones(1))
        pid = stopped.recv()
        os.kill(pid, signal.SIGSTOP)
        assert lend(running, numpy.ones(1)).wait(PATIENCE_S) and not first.wait(0.05)
        os.kill(pid, signal.SIGKILL)
        assert first.wait(PATIENCE_S) and first.died == 1

    def stopping(link):
        with ipccache.open(link.recv_bytes()):
            link.send(os.getpid())
            link.recv()

    def holder(link):
        ipccache.open(link.recv_bytes()).close()

    between(None, owner, stopping, holder, killed=[stopping])


def test_a_token_opens_once_for_each_holder(rig):
    def owner(link):
        assert lend(link, rig.put(torch.ones(9)), holders=2).wait(PATIENCE_S)
        later = [ipccache.share(rig.put(torch.zeros(9))) for _ in range(2)]  # in the same slots
        link.send(None)
        link.recv()
        assert not any(loan.wait(0) for loan in later)

    def holder(link):
        token = link.recv_bytes()
        with ipccache.open(token), ipccache.open(bytearray(token)):
            refused("STALE", "opened already; .* holders=2", ipccache.open, memoryview(token))
        link.recv()
        refused("STALE", "opened already", ipccache.open, token)
        link.send(None)

    between(rig, owner, holder)


def test_a_lost_token_is_cancelled_or_expires(rig):
    def owner(link):
        tensor, memory = watched(rig)
        cancelled, expiring = ipccache.share(tensor), ipccache.share(tensor, expires=0.01)
        del tensor
        cancelled.cancel()
        until(lambda: memory() is None)
        assert cancelled.wait(0) and expiring.wait(0) and expiring.finished == 0
        link.send([bytes(cancelled), bytes(expiring)])
        hang_up(link)

    def holder(link):
        for token in link.recv():
            refused("STALE", "cancelled", ipccache.open, token)

    between(rig, owner, holder)


def test_a_cancel_spares_a_holder_that_has_opened(rig):
    def owner(link):
        loan = lend(link, rig.put(torch.ones(9)), holders=2)
        link.recv()
        loan.cancel()
        assert not loan.wait(0)
        link.send(None)
        assert loan.wait(PATIENCE_S) and loan.finished == 1

    def holder(link):
        with ipccache.open(link.recv_bytes()) as tensor:
            link.send(None)
            link.recv()
            assert tensor.sum() == 9

    between(rig, owner, holder)


def test_a_dead_owners_finished_work_stays_readable_and_its_memory_then_goes(rig):
    def owner(link):
        for _ in range(3):
            lend(link, rig.put(torch.ones(9)))
        link.recv()
        die()

    def holder(link):
        news = []
        ipccache.open(link.recv_bytes(), on_owner_exit=lambda _: news.append("returned")).close()
        borrowed = ipccache.open(link.recv_bytes(), on_owner_exit=news.append)
        unopened = link.recv_bytes()
        assert borrowed.wait(PATIENCE_S)
        ipccache.trim()
        link.send(None)
        until(lambda: news)
        with borrowed as tensor:
            assert tensor.sum() == 9
        with pytest.raises(ipccache.Error) as caught:
            ipccache.open(unopened)
        assert caught.value.status in ("UNREACHABLE", "STALE")
        del tensor, borrowed, caught
        gc.collect()
        until(lambda: ipccache.stats()["mappings"] == 0)
        assert news == [True]

    between(rig, owner, holder, killed=[owner])


def test_an_array_that_is_kept_past_its_loan_does_not_fault(rig):
    def owner(link):
        assert lend(link, rig.put(torch.ones(9))).wait(PATIENCE_S)

    def holder(link):
        with (borrowed := ipccache.open(link.recv_bytes())) as tensor:
            pass
        borrowed.close()
        refused("INVALID", "returned", lambda: borrowed.value)
        hang_up(link)
        ipccache.trim()
        assert tensor.cpu().shape == (9,) and tensor.sum().isfinite()

    between(rig, owner, holder)


def test_a_process_opens_its_own_token(rig):
    def side():
        tensor, memory = watched(rig)
        loan = ipccache.share(tensor)
        del tensor
        with ipccache.open(loan) as arrived:
            pass
        assert loan.wait(PATIENCE_S) and memory() is not None and arrived.sum() == 1000
        del arrived
        until(lambda: memory() is None)

    alone(side, rig)


def test_threads_share_and_open_at_once(rig):
    def owner(link):
        def make(index):
            return bytes(ipccache.share((index, rig.put(torch.full((500,), index)))))

        with ThreadPoolExecutor(4, initializer=rig.enter_thread) as pool:
            for token in pool.map(make, range(300)):
                link.send_bytes(token)
        assert all(loan.wait(PATIENCE_S) for loan in ipccache.loans())

    def holder(link):
        def check(token):
            with ipccache.open(token) as (index, tensor):
                return bool((tensor == index).all())

        with ThreadPoolExecutor(4, initializer=rig.enter_thread) as pool:
            assert all(pool.map(check, (link.recv_bytes() for _ in range(300))))

    between(rig, owner, holder)


def test_a_steady_flow_uses_its_memory_again_and_leaves_none():
    def owner(link):
        for round_ in range(300):
            assert lend(link, numpy.ones(100_000 + round_)).wait(PATIENCE_S)
        link.send_bytes(b"")
        until(lambda: ipccache.stats()["exports"] == 1)  # the loan table

    def holder(link):
        while token := link.recv_bytes():
            ipccache.open(token).close()
        assert ipccache.stats()["misses"] < 30
        hang_up(link)

    between(None, owner, holder)


def test_holders_that_come_and_go_leave_nothing_in_the_owner():
    def side():
        def visit():
            loan = ipccache.share(numpy.ones(1))
            token = bytes(loan)
            child = FORK.Process(target=lambda: (ipccache.open(token), die()))
            child.start()
            assert loan.wait(PATIENCE_S) and loan.died == 1
            child.join()
            child.close()

        kept = ipccache.share(numpy.ones(1))
        visit()
        files = len(os.listdir("/proc/self/fd"))
        for _ in range(30):
            visit()
        until(lambda: len(os.listdir("/proc/self/fd")) < files + 10)
        until(lambda: ipccache.stats()["mappings"] == 0)
        kept.cancel()

    alone(side)


def test_a_forked_child_keeps_what_it_inherits_and_has_no_part_in_the_loan():
    def owner(link):
        loan = lend(link, numpy.ones(5000))
        link.recv()
        assert not loan.wait(0)
        link.send(None)
        assert loan.wait(PATIENCE_S)
        assert lend(link, numpy.zeros(5000)).wait(PATIENCE_S)  # in the same memory

    def holder(link):
        borrowed, mine = ipccache.open(link.recv_bytes()), ipccache.share(numpy.ones(1))
        parents_end, childs_end = FORK.Pipe()

        def child():
            array = borrowed.value
            borrowed.close()
            childs_end.send(None)
            childs_end.recv()
            assert array.sum() == 5000 and not ipccache.loans()
            refused("INVALID", "fork", mine.wait)
            assert ipccache.open(ipccache.share(numpy.ones(3))).value.sum() == 3

        process = FORK.Process(target=child)
        process.start()
        link.send(parents_end.recv())
        link.recv()
        borrowed.close()
        with ipccache.open(link.recv_bytes()):
            parents_end.send(None)
            process.join()
        assert process.exitcode == 0

    between(None, owner, holder)


def test_an_object_that_is_its_own_callback_can_be_dropped():
    class Engine:
        def __init__(self, loan):
            self.borrowed = ipccache.open(loan, on_owner_exit=self.stop)

        def stop(self, complete):
            pass

    def side():
        loan = ipccache.share(numpy.ones(1))
        Engine(loan)
        assert loan.wait(0)

    alone(side)


def test_a_wait_lets_other_threads_and_signals_in():
    def side():
        loan = ipccache.share(numpy.ones(1))
        threading.Timer(0.05, loan.cancel).start()
        assert loan.wait()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        loan = ipccache.share(numpy.ones(1))
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            loan.wait(float("inf"))

    alone(side)


def test_wrong_arguments_are_refused_with_the_cause():
    def side():
        array = numpy.ones(1)
        loan = ipccache.share(array, holders=numpy.int64(1), expires=numpy.float32(1e6))
        for holders in (0, -1, 1.5, "2", True, None, 10**30):
            refused("INVALID", "holders must be", ipccache.share, array, holders=holders)
        for seconds in (-1, "1s", float("nan"), True):
            refused("INVALID", "expires must be", ipccache.share, array, expires=seconds)
            refused("INVALID", "timeout must be", loan.wait, seconds)
            refused("INVALID", "timeout must be", ipccache.reclaim, seconds)
        for stream in ("default", -1, 1.0, 1 << 64):
            refused("INVALID", "stream must be", ipccache.share, array, stream)
            refused("INVALID", "stream must be", ipccache.open, loan, stream)
        for device in ("cpu", "cuda:x", "cuda:-1", -1, 1.0, torch.device("meta"), ""):
            refused("INVALID", "device must be", ipccache.open, loan, device=device)
        for token in (None, 5, "IPCt", [1]):
            refused("INVALID", "bytes of a loan", ipccache.open, token)
        refused("INVALID", "function", ipccache.open, loan, on_owner_exit=1)
        refused("INVALID", r"send bytes\(loan\)", pickle.dumps, loan)
        assert ipccache.open(numpy.frombuffer(bytes(loan), "u1")).value == 1
        assert pickle.loads(pickle.dumps(ipccache.Error("text", "STALE"))).status == "STALE"

    alone(side)
