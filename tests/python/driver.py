"""CUDA's driver API, of the double or of a card, with no framework over it."""

import ctypes
import weakref
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import numpy

CHUNK = 2 << 20
NOT_READY = 600
_library = None


def start(path):
    global _library
    _library = ctypes.CDLL(str(path))
    call("cuInit", 0)
    use(0)


def use(device):
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)


def call(name, *arguments):
    result = getattr(_library, name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def allocate(size):
    address = c_uint64()
    call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return address.value


def free(address):
    _library.cuMemFree_v2(c_uint64(address))


def free_bytes():
    available, total = c_size_t(), c_size_t()
    call("cuMemGetInfo_v2", byref(available), byref(total))
    return available.value


def allocate_chunks(count, shareable=True):
    """Adjacent VMM chunks on device 0, as PyTorch's expandable segments are."""
    properties = (c_int * 8)(1, int(shareable), 1, 0)
    address, size = c_uint64(), c_size_t(count * CHUNK)
    call("cuMemAddressReserve", byref(address), size, c_size_t(0), c_uint64(0), c_uint64(0))
    for index in range(count):
        chunk, at = c_uint64(), c_uint64(address.value + index * CHUNK)
        call("cuMemCreate", byref(chunk), c_size_t(CHUNK), properties, c_uint64(0))
        call("cuMemMap", at, c_size_t(CHUNK), c_size_t(0), chunk, c_uint64(0))
    call("cuMemSetAccess", address, size, (c_int * 3)(1, 0, 3), c_size_t(1))
    return address.value


def allocate_async(size):
    address = c_uint64()
    call("cuMemAllocAsync", byref(address), c_size_t(size), None)
    return address.value


class Buffer:
    """Words of device memory, with DLPack. Unless it is given an address, it frees its own."""

    def __init__(self, words=1024, address=None, device=0):
        self.words, self.device = words, device
        self.address = address or allocate(4 * words)
        if not address:
            weakref.finalize(self, free, self.address)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream=None):
        words = (c_uint32 * self.words).from_address(self.address)
        return numpy.frombuffer(words, numpy.uint32).__dlpack__()


class Stream:
    """It can be stopped at a gate, which the CPU opens."""

    def __init__(self):
        self.handle, self.gate = c_void_p(), c_void_p()
        call("cuStreamCreate", byref(self.handle), 1)
        call("cuMemAllocHost_v2", byref(self.gate), c_size_t(4096))
        self.cuda_stream = self.handle.value
        self.words = (c_uint32 * 1024).from_address(self.gate.value)
        self.words[0] = 0

    def stop(self):
        call("cuStreamWaitValue32_v2", self.handle, self.gate, 1, 0)

    def go(self):
        self.words[0] = 1

    def fill(self, array, value, words=1):
        call("cuMemsetD32Async", c_uint64(array.address), value, c_size_t(words), self.handle)

    def fetch(self, array):
        """Queues a copy of its first word, which finish() gives."""
        to = c_void_p(self.gate.value + 4)
        call("cuMemcpyDtoHAsync_v2", to, c_uint64(array.address), c_size_t(4), self.handle)

    def is_busy(self):
        return _library.cuStreamQuery(self.handle) == NOT_READY

    def finish(self):
        call("cuStreamSynchronize", self.handle)
        return self.words[1]

    def read(self, array):
        self.fetch(array)
        return self.finish()
