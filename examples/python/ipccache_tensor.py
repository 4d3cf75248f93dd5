"""Lends a PyTorch or CuPy tensor to another process by descriptor, without copying it.

    # The owner
    lend(connection, tensor, torch.cuda.current_stream())

    # The holder
    with borrow(connection, torch.cuda.current_stream()) as memory:
        tensor = torch.as_tensor(memory)  # or cupy.asarray(memory)

Anything with an array interface can be lent. The holder's mapping outlives the loan in the cache,
so the next tensor in the same place costs no driver call.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Protocol

_DEVICE_INTERFACE = "__cuda_array_interface__"
_HOST_INTERFACE = "__array_interface__"


class Error(RuntimeError):
    """A call of the library failed, or the holder did not take the loan."""


class Stream(Protocol):
    """A torch.cuda.Stream or a cupy.cuda.Stream."""

    def synchronize(self) -> None: ...


_Descriptor = ctypes.c_char * 256


class _Ref(ctypes.Structure):
    _fields_ = (
        ("ptr", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("opaque", ctypes.c_uint64 * 2),
    )


_library = ctypes.CDLL("libipccache.so.1")
_library.ipccache_last_error.restype = ctypes.c_char_p


def _call(name: str, *arguments: object) -> None:
    if getattr(_library, name)(*arguments) != 0:
        raise Error(_library.ipccache_last_error().decode(errors="replace"))


class _Loan(NamedTuple):
    """What travels to the holder."""

    descriptor: bytes | None  # None for an array with no elements
    first: int  # where element 0 lies in the descriptor's range; strides may be negative
    read_only: bool
    protocol: str
    layout: dict[str, Any]


def _extent(layout: dict[str, Any]) -> tuple[int, int]:
    """The lowest byte of an array and the one after its highest, counted from element 0."""
    kind, count = layout["typestr"][1], layout["typestr"][2:]
    if kind not in "biufcV":
        raise TypeError(f"cannot lend elements of type {layout['typestr']}")
    low, high = 0, int(count)
    for axis, length in enumerate(layout["shape"]):
        if layout["strides"] is None:
            high *= length
        else:
            reach = (length - 1) * layout["strides"][axis]
            low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


def _export(array: object) -> _Loan:
    protocol = _DEVICE_INTERFACE
    interface = getattr(array, protocol, None)
    if interface is None:
        protocol = _HOST_INTERFACE
        interface = getattr(array, protocol, None)
    if interface is None:
        raise TypeError(f"this {type(array).__name__} has no array interface")
    layout = {key: interface.get(key) for key in ("shape", "strides", "typestr")}
    address, read_only = interface["data"]
    if 0 in layout["shape"]:
        return _Loan(None, 0, read_only, protocol, layout)
    low, high = _extent(layout)
    descriptor = _Descriptor()
    start, size = ctypes.c_void_p(address + low), ctypes.c_size_t(high - low)
    _call("ipc_handle_export", descriptor, start, size)
    return _Loan(descriptor.raw, -low, read_only, protocol, layout)


class Memory:
    """Another process's array, behind the array interface that it has there.

    PyTorch, CuPy and NumPy keep this object alive as long as any view of it. It stays mapped for
    that long and until the stream has caught up, whatever becomes of the owner.
    """

    def __init__(self, loan: _Loan, stream: Stream | None, device: int) -> None:
        self._ref, self._stream, address = _Ref(), stream, 0
        if loan.descriptor is not None:
            descriptor = _Descriptor.from_buffer_copy(loan.descriptor)
            _call("ipc_handle_acquire", ctypes.byref(self._ref), descriptor, device)
            address = self._ref.ptr + loan.first
        interface = {**loan.layout, "data": (address, loan.read_only), "version": 3}
        setattr(self, loan.protocol, interface)

    def __reduce__(self) -> NoReturn:
        raise TypeError("borrowed memory cannot be copied or pickled")

    def __del__(self) -> None:
        # At exit the stream may be gone, and the mapping ends with the process.
        if not self._ref.ptr or sys.is_finalizing():
            return
        stream: Any = self._stream
        if stream is None:
            _call("ipc_handle_release", ctypes.byref(self._ref))
        else:
            handle = stream.cuda_stream if hasattr(stream, "cuda_stream") else stream.ptr
            _call("ipc_handle_release_async", ctypes.byref(self._ref), ctypes.c_void_p(handle))


def _need_stream(loan: _Loan, stream: Stream | None) -> None:
    if loan.protocol == _DEVICE_INTERFACE and stream is None:
        raise ValueError("device memory needs the stream that works on it")


def lend(connection: Connection, array: object, stream: Stream | None = None) -> None:
    """Waits for the stream's work, lends the array, and returns when the holder has finished.

    It has to wait: a framework gives a dropped tensor's memory to the next tensor without telling
    the driver, so no library can notice. A holder that dies raises EOFError or ConnectionError.
    """
    loan = _export(array)
    _need_stream(loan, stream)
    if stream is not None:
        stream.synchronize()
    connection.send(loan)
    if failure := connection.recv_bytes():
        raise Error(f"the holder failed: {failure.decode()}")


@contextmanager
def borrow(
    connection: Connection, stream: Stream | None = None, device: int = 0
) -> Iterator[Memory]:
    """Maps the next array that is lent, for that device. Use it on that stream only.

    Leaving the block waits for the stream and gives the array back, with what was written to it.
    A view that is kept longer stays valid, but its contents are the owner's to change.
    """
    loan, failure = connection.recv(), ""
    try:
        _need_stream(loan, stream)
        try:
            yield Memory(loan, stream, device)
        finally:
            if stream is not None:
                stream.synchronize()
    except BaseException as error:
        failure = repr(error)
        raise
    finally:
        connection.send_bytes(failure.encode(errors="replace"))
