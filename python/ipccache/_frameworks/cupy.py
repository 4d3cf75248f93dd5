"""CuPy."""

from __future__ import annotations

import functools
from typing import Any

import cupy

from ipccache import _native
from ipccache._error import Error
from ipccache._frameworks.description import Description
from ipccache._frameworks.numpy import dtype_name, dtype_of
from ipccache._label import CPU, CUDA, ROCM, Label

_DEVICE_TYPE = ROCM if cupy.cuda.runtime.is_hip else CUDA
_ADVICE = "In CuPy, use the default pool: cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)"


def _current_stream(device: int) -> tuple[int, object]:
    stream = cupy.cuda.get_current_stream(device)
    return stream.ptr, stream


@functools.lru_cache(maxsize=1024)
def _writer(dtype: Any, device: int) -> _native.Writer:
    label = Label("cupy", _DEVICE_TYPE, dtype_name(dtype), dtype.itemsize)
    return _native.Writer(label.encode(), dtype.itemsize, 1, device, _current_stream, _ADVICE)


def describe(array: Any, stream: int | None) -> Description:
    data = array.data
    return _writer(array.dtype, data.device_id), data, data.ptr, 0, array.shape, array.strides


def reader(label: Label) -> _native.Reader:
    if label.device_type != _DEVICE_TYPE:
        where = "the host" if label.device_type == CPU else "another vendor's GPU"
        raise Error(f"CuPy cannot take an array that is on {where}", "UNSUPPORTED")
    if not cupy.cuda.is_available():  # which starts the driver
        raise Error("the arrays are on a GPU, and CuPy finds none", "NO_BACKEND")
    dtype = dtype_of(label)

    def build(view: _native.View, scratch: dict[Any, Any]) -> Any:
        if not view.address:
            with cupy.cuda.Device(view.device):
                return cupy.empty(view.shape, dtype)
        key = "cupy", view.block
        if key not in scratch:
            block = view.bytes(True)
            scratch[key] = cupy.cuda.UnownedMemory(block.address, *block.shape, block, view.device)
        pointer = cupy.cuda.MemoryPointer(scratch[key], view.address - scratch[key].ptr)
        return cupy.ndarray(view.shape, dtype, pointer, view.strides)

    return _native.Reader(label.itemsize, True, build, _current_stream)
