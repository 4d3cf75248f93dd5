"""Tests the Python example between two processes, with stand-ins for a framework's arrays.

Host needs no driver. Device and Expandable need the CUDA double, whose memory the CPU can touch.
"""

import copy
import ctypes
import multiprocessing
import os
import tempfile
import threading
import time
import unittest
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import ipccache_tensor
from ipccache_tensor import Error, borrow, lend

CHUNK = 2 << 20
DEADLINE_S = 60
library = ipccache_tensor._library


def stats():
    names = ["hits", "misses", "opens", "closes", "evictions", "mappings", "in_use"]
    values = (c_uint64 * len(names))()
    assert library.ipccache_stats(values, c_size_t(ctypes.sizeof(values))) == 0
    return dict(zip(names, values))


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def cuda(name, *arguments):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def word(address):
    return c_uint32.from_address(address)


class Array:
    def __init__(self, protocol, address, shape=(4,), strides=None, typestr="<u4", read_only=False):
        interface = {"shape": shape, "strides": strides, "typestr": typestr}
        setattr(self, protocol, {**interface, "data": (address, read_only), "version": 3})


class Stream:
    """Named as PyTorch names it."""

    attribute = "cuda_stream"

    def __init__(self):
        context, self.handle, self.gate = c_void_p(), c_void_p(), c_void_p()
        cuda("cuInit", 0)
        cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
        cuda("cuCtxSetCurrent", context)
        cuda("cuStreamCreate", byref(self.handle), 1)
        cuda("cuMemAllocHost_v2", byref(self.gate), c_size_t(4))
        setattr(self, self.attribute, self.handle.value)

    def store_late(self, address, value):
        """The store happens only once somebody waits for this stream."""
        word(self.gate.value).value = 0
        cuda("cuStreamWaitValue32_v2", self.handle, self.gate, 1, 0)
        cuda("cuMemsetD32Async", c_void_p(address), value, c_size_t(1), self.handle)

    def synchronize(self):
        word(self.gate.value).value = 1
        cuda("cuStreamSynchronize", self.handle)


class CuPyStream(Stream):
    attribute = "ptr"


def run_side(case, side, link, others_end):
    others_end.close()
    case.stream = case.make_stream()
    side(link)


class Anywhere:
    """Each test gives its two sides to between(), which runs each in a process of its own."""

    def between(self, owner, holder):
        context = multiprocessing.get_context("fork")
        ends = context.Pipe()
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(
                IPCCACHE_DIR=f"{scratch}/ipc",
                DOUBLE_DIR=f"{scratch}/double",
                DOUBLE_VIOLATION_EXIT="9",
            )
            sides = [
                context.Process(target=run_side, args=(self, side, *links), daemon=True)
                for side, links in ((owner, ends), (holder, ends[::-1]))
            ]
            for side in sides:
                side.start()
            for end in ends:
                end.close()
            for side in sides:
                side.join(DEADLINE_S)
        self.assertEqual([side.exitcode for side in sides], [0, 0])

    def array(self, address, **layout):
        return Array(self.protocol, address, **layout)

    def address(self, memory):
        return getattr(memory, self.protocol)["data"][0]

    def test_loans_show_both_sides_writes_through_one_mapping(self):
        def owner(link):
            address = self.allocate()
            for value in range(5):
                word(address + 2 * CHUNK - 4).value = value
                lend(link, self.array(address, shape=(2, CHUNK // 4)), self.stream)
                self.assertEqual(word(address).value, value + 100)

        def holder(link):
            for value in range(5):
                with borrow(link, self.stream) as memory:
                    self.assertEqual(word(self.address(memory) + 2 * CHUNK - 4).value, value)
                    word(self.address(memory)).value = value + 100
            self.assertEqual(stats()["opens"], 1)

        self.between(owner, holder)

    def test_a_view_keeps_its_layout_and_every_element(self):
        layout = {"shape": (2, 3), "strides": (-CHUNK, 8), "typestr": "<u4"}
        offsets = [row * -CHUNK + column * 8 for row in range(2) for column in range(3)]

        def owner(link):
            first = self.allocate() + 2 * CHUNK - 20  # The view ends where the allocation does.
            for value, offset in enumerate(offsets):
                word(first + offset).value = value
            lend(link, self.array(first, read_only=True, **layout), self.stream)

        def holder(link):
            with borrow(link, self.stream) as memory:
                interface = dict(getattr(memory, self.protocol))
                first, read_only = interface.pop("data")
                self.assertEqual((interface, read_only), ({**layout, "version": 3}, True))
                self.assertEqual([word(first + offset).value for offset in offsets], [*range(6)])

        self.between(owner, holder)

    def test_an_empty_array_needs_no_memory(self):
        def holder(link):
            with borrow(link, self.stream) as memory:
                self.assertEqual(getattr(memory, self.protocol)["shape"], (3, 0))
            self.assertEqual(stats()["opens"], 0)

        self.between(lambda link: lend(link, self.array(0, shape=(3, 0)), self.stream), holder)

    def test_a_kept_view_outlives_its_owner_and_goes_from_any_thread(self):
        def owner(link):
            address = self.allocate()
            word(address).value = 7
            lend(link, self.array(address), self.stream)

        def holder(link):
            with borrow(link, self.stream) as memory:
                self.assertRaises(TypeError, copy.copy, memory)  # It would release twice.
                views = [memory]
            del memory
            self.assertRaises(EOFError, link.recv)
            self.assertEqual(library.ipccache_trim(), 0)
            self.assertEqual((word(self.address(views[0])).value, stats()["in_use"]), (7, 1))
            thread = threading.Thread(target=views.clear)
            thread.start()
            thread.join()
            wait_until(lambda: stats()["mappings"] == 0)

        self.between(owner, holder)

    def test_a_holders_failure_or_death_ends_the_loan(self):
        def owner(link):
            array = self.array(self.allocate())
            with self.assertRaisesRegex(Error, "the holder failed: KeyError"):
                lend(link, array, self.stream)
            self.assertRaises((EOFError, ConnectionError), lend, link, array, self.stream)

        def holder(link):
            with self.assertRaises(KeyError), borrow(link, self.stream):
                raise KeyError
            with borrow(link, self.stream):
                os._exit(0)

        self.between(owner, holder)

    def test_what_cannot_be_lent_is_refused_and_nothing_is_sent(self):
        def owner(link):
            address = self.allocate()
            self.assertRaisesRegex(TypeError, "no array interface", lend, link, [1], self.stream)
            with self.assertRaisesRegex(TypeError, "elements of type"):
                lend(link, self.array(address, typestr="|O"), self.stream)
            with self.assertRaisesRegex(Error, "ipc_handle_export"):
                lend(link, self.array(address, shape=(CHUNK // 2 + 1,)), self.stream)

        self.between(owner, lambda link: self.assertRaises(EOFError, link.recv))


class Host(Anywhere, unittest.TestCase):
    protocol = "__array_interface__"

    def make_stream(self):
        return None

    def allocate(self):
        address = c_void_p()
        self.assertEqual(library.ipccache_host_alloc(byref(address), c_size_t(2 * CHUNK)), 0)
        return address.value

    def test_ordinary_memory_fails_at_both_ends_with_the_remedy(self):
        def owner(link):
            words = (c_uint32 * 4)()
            with self.assertRaisesRegex(Error, "ipccache_host_alloc"):
                lend(link, self.array(ctypes.addressof(words)))

        def holder(link):
            with self.assertRaisesRegex(Error, "ipccache_host_alloc"), borrow(link):
                self.fail("it was mapped")

        self.between(owner, holder)


class Device(Anywhere, unittest.TestCase):
    protocol = "__cuda_array_interface__"
    make_stream = CuPyStream

    def allocate(self):
        address = c_void_p()
        cuda("cuMemAlloc_v2", byref(address), c_size_t(2 * CHUNK))
        return address.value

    def test_each_side_waits_for_its_stream(self):
        def owner(link):
            address = self.allocate()
            self.stream.store_late(address, 1)
            lend(link, self.array(address), self.stream)
            self.assertEqual(word(address).value, 2)

        def holder(link):
            with borrow(link, self.stream) as memory:
                self.assertEqual(word(self.address(memory)).value, 1)
                self.stream.store_late(self.address(memory), 2)

        self.between(owner, holder)

    def test_a_view_dropped_under_queued_work_stays_mapped(self):
        def holder(link):
            with borrow(link, self.stream) as memory:
                self.stream.store_late(self.address(memory), 1)
                del memory
                self.assertEqual(stats()["in_use"], 1)
            wait_until(lambda: stats()["in_use"] == 0)

        self.between(lambda link: lend(link, self.array(self.allocate()), self.stream), holder)

    def test_device_memory_needs_a_stream_at_both_ends(self):
        def owner(link):
            array = self.array(self.allocate())
            self.assertRaisesRegex(ValueError, "stream", lend, link, array)
            self.assertRaisesRegex(Error, "stream", lend, link, array, self.stream)

        def holder(link):
            with self.assertRaisesRegex(ValueError, "stream"), borrow(link):
                self.fail("it was mapped")

        self.between(owner, holder)


class Expandable(Device):
    """As PyTorch's expandable_segments: chunks with an fd handle type, in one reservation."""

    make_stream = Stream

    def allocate(self):
        address = c_void_p()
        cuda("cuMemAddressReserve", byref(address), c_size_t(8 * CHUNK), c_size_t(0), None, None)
        for start in (address.value, address.value + CHUNK):
            self.map_chunk(start)
        return address.value

    def map_chunk(self, start):
        pinned, fd, device, read_write = 1, 1, 1, 3
        chunk, size = c_void_p(), c_size_t(CHUNK)
        cuda("cuMemCreate", byref(chunk), size, (c_int * 8)(pinned, fd, device, 0), None)
        cuda("cuMemMap", c_void_p(start), size, c_size_t(0), chunk, None)
        cuda("cuMemRelease", chunk)
        access = (c_int * 3)(device, 0, read_write)
        cuda("cuMemSetAccess", c_void_p(start), size, access, c_size_t(1))

    def test_a_chunk_replaced_by_empty_cache_is_mapped_anew(self):
        def owner(link):
            address = self.allocate()
            for value in (1, 2, 3):
                cuda("cuMemUnmap", c_void_p(address + CHUNK), c_size_t(CHUNK))
                self.map_chunk(address + CHUNK)
                word(address + CHUNK).value = value
                lend(link, self.array(address, shape=(CHUNK // 2,)), self.stream)

        def holder(link):
            for value in (1, 2, 3):
                with borrow(link, self.stream) as memory:
                    self.assertEqual(word(self.address(memory) + CHUNK).value, value)

        self.between(owner, holder)


if __name__ == "__main__":
    unittest.main()
