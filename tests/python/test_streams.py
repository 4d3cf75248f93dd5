"""Stream order, on the CUDA double and on a card. The arrays are of no framework."""

import ctypes
import gc
import os
import threading
import warnings

import driver
import pytest
import torch
from driver import CHUNK, Buffer, Stream
from sides import PATIENCE_S, alone, between, die, hang_up, lend, refused, until

import ipccache


def unfinished(link, value=7, **options):
    """Lends a buffer whose stream will fill it once it is let go."""
    buffer, stream = Buffer(1 << 20), Stream()
    stream.fill(buffer, 1)
    stream.finish()
    stream.stop()
    stream.fill(buffer, value)
    return lend(link, buffer, stream=stream, **options), buffer, stream


def test_each_sides_stream_waits_for_the_others_and_no_call_does(device):
    def owner(link):
        loan, buffer, stream = unfinished(link)
        link.recv()
        stream.go()
        link.recv()
        assert not loan.wait(0.05)
        link.send(None)
        assert loan.wait(PATIENCE_S) and stream.read(buffer) == 8

    def holder(link):
        stream = Stream()
        with (borrowed := ipccache.open(link.recv_bytes(), stream)) as array:
            stream.fetch(array)
            stream.stop()
            stream.fill(array, 8)
        assert not borrowed.wait(0.01) and stream.is_busy()
        link.send(None)
        assert borrowed.wait(PATIENCE_S)
        link.send(None)
        link.recv()
        stream.go()
        assert stream.finish() == 7
        hang_up(link)

    between(device, owner, holder)


def test_a_stream_that_takes_an_array_by_dlpack_is_ordered_too(device):
    def owner(link):
        loan, _, stream = unfinished(link)
        link.recv()
        stream.go()
        link.recv()
        assert not loan.wait(0.05)
        link.send(None)
        assert loan.wait(PATIENCE_S) and loan.finished == 1

    def holder(link):
        first, second = Stream(), Stream()
        with ipccache.open(link.recv_bytes(), first) as array:
            array.__dlpack__(stream=second.cuda_stream)
            second.fetch(array)
            second.stop()
        link.send(None)
        first.finish()
        link.send(None)
        link.recv()
        second.go()
        assert second.finish() == 7
        hang_up(link)

    between(device, owner, holder)


def test_a_stalled_stream_holds_up_no_loan_of_another(device):
    def owner(link):
        other, buffer = Stream(), Buffer()
        first, _, stalled = unfinished(link)
        other.fill(buffer, 5)
        assert lend(link, buffer, stream=other).wait(PATIENCE_S) and not first.wait(0)
        stalled.go()
        assert first.wait(PATIENCE_S)

    def holder(link):
        waiting, free = Stream(), Stream()
        tokens = link.recv_bytes(), link.recv_bytes()
        with ipccache.open(tokens[0], waiting) as early:
            waiting.fetch(early)
        with ipccache.open(tokens[1], free) as late:
            assert free.read(late) == 5
        assert waiting.finish() == 7

    between(device, owner, holder)


@pytest.mark.parametrize("told_by", ["close", "wait", "callback", "warning"])
def test_an_owner_that_dies_with_work_unfinished_hangs_no_stream(device, told_by):
    def owner(link):
        link.recv()
        unfinished(link, holders=2)
        link.recv()
        die()

    def holder(link):
        stream, news = Stream(), []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: news.append(str(message))
        link.send(None)
        token = link.recv_bytes()
        callback = news.append if told_by == "callback" else None
        borrowed = ipccache.open(token, stream, on_owner_exit=callback)
        stream.fetch(borrowed.value)
        if told_by in ("callback", "warning"):
            borrowed.close()
        link.send(None)
        stream.finish()
        if told_by in ("close", "wait"):
            refused("UNREACHABLE", "not to be trusted", getattr(borrowed, told_by))
        else:
            until(lambda: news)
            assert news == [False] if callback else "not to be trusted" in news[0]
        with pytest.raises(ipccache.Error):
            ipccache.open(token, stream)
        del borrowed
        gc.collect()
        until(lambda: ipccache.stats()["mapped_bytes"] < 1 << 20)
        assert len(news) == (told_by in ("callback", "warning"))

    between(device, owner, holder, killed=[owner])


def test_a_holder_that_dies_with_its_return_still_queued_ends_the_loan(device):
    def owner(link):
        loan = lend(link, Buffer())
        assert loan.wait(PATIENCE_S) and (loan.finished, loan.died) == (0, 1)

    def holder(link):
        stream = Stream()
        with ipccache.open(link.recv_bytes(), stream):
            stream.stop()
        die()

    between(device, owner, holder, killed=[holder])


def test_a_stream_may_be_destroyed_after_the_close(device):
    def owner(link):
        assert lend(link, Buffer()).wait(PATIENCE_S)
        hang_up(link)

    def holder(link):
        stream = Stream()
        with ipccache.open(link.recv_bytes(), stream.cuda_stream) as array:
            in_use = ipccache.stats()["mappings_in_use"]
        driver.call("cuStreamDestroy_v2", stream.handle)
        del array
        until(lambda: ipccache.stats()["mappings_in_use"] < in_use)

    between(device, owner, holder)


def test_a_thread_with_no_context_shares_opens_and_drops(device):
    def in_thread(work):
        results = []
        thread = threading.Thread(target=lambda: results.append(work()))
        thread.start()
        thread.join()
        return results.pop()

    def owner(link):
        buffer = Buffer()
        driver.call(
            "cuMemsetD32Async", ctypes.c_uint64(buffer.address), 3, ctypes.c_size_t(1), None
        )
        assert in_thread(lambda: lend(link, buffer)).wait(PATIENCE_S)

    def holder(link):
        arrays = [in_thread(lambda: ipccache.open(link.recv_bytes()).value)]
        driver.call("cuStreamSynchronize", None)
        assert Stream().read(arrays[0]) == 3
        in_thread(arrays.clear)
        hang_up(link)

    between(device, owner, holder)


def test_adjacent_chunks_are_one_mapping(device):
    def owner(link):
        base, stream = driver.allocate_chunks(8), Stream()
        buffers = [Buffer(CHUNK // 8, base + index * CHUNK * 3 // 4) for index in range(10)]
        for index, buffer in enumerate(buffers):
            stream.fill(buffer, index)
        for _ in range(3):
            assert lend(link, buffers, stream=stream).wait(PATIENCE_S)

    def holder(link):
        stream = Stream()
        for _ in range(3):
            with ipccache.open(link.recv_bytes(), stream) as arrays:
                assert [stream.read(array) for array in arrays] == [*range(10)]
        assert ipccache.stats()["misses"] <= 3  # and the table and the fence

    between(device, owner, holder)


def test_memory_that_cannot_be_shared_is_refused_with_the_cause(device):
    def side():
        pooled = Buffer(address=driver.allocate_async(4096))
        refused("UNSUPPORTED", "cudaMallocAsync", ipccache.share, pooled)
        private = Buffer(address=driver.allocate_chunks(1, shareable=False))
        refused("UNSUPPORTED", "HANDLE_TYPE", ipccache.share, [Buffer(), private])
        assert not ipccache.loans()

    alone(side, device)


def test_a_close_during_a_capture_returns_the_loan_after_it(device):
    def owner(link):
        assert lend(link, Buffer()).wait(PATIENCE_S)

    def holder(link):
        stream, graph = Stream(), ctypes.c_void_p()
        with ipccache.open(link.recv_bytes(), stream):
            driver.call("cuStreamBeginCapture_v2", stream.handle, 0)
        driver.call("cuStreamEndCapture", stream.handle, ctypes.byref(graph))
        hang_up(link)

    between(device, owner, holder)


@pytest.mark.double
def test_the_owners_gpu_is_found_by_uuid_or_a_peer_is_named(device):
    forms = [None, "cuda", 1, "1", " CUDA:1 ", torch.device("cuda", 1), 0, "cuda:0"]

    def owner(link):
        device.start()
        assert lend(link, Buffer(), holders=len(forms)).wait(PATIENCE_S)
        driver.use(1)
        second = Buffer(device=1)
        driver.use(0)
        refused("INVALID", "several GPUs", ipccache.share, [Buffer(), second], Stream())
        assert lend(link, [Buffer(), second]).wait(PATIENCE_S)

    def holder(link):
        token = link.recv_bytes()
        refused("NO_BACKEND", "does not see the owner's GPU", ipccache.open, token)
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,0,2"
        device.start()
        refused("ACCESS", ".", ipccache.open, token, device=2)
        refused("INVALID", "device", ipccache.open, token, device=9)
        found = [ipccache.open(token, device=form).value.__dlpack_device__()[1] for form in forms]
        assert found == [1, 1, 1, 1, 1, 1, 0, 0]
        with ipccache.open(link.recv_bytes()) as arrays:
            assert [array.__dlpack_device__() for array in arrays] == [(2, 1), (2, 0)]
        hang_up(link)

    between(None, owner, holder)
