"""Any other array that has __dlpack__. It arrives as an ipccache.Array."""

from __future__ import annotations

import functools
import math
from typing import Any

from ipccache import _native
from ipccache._array import Array
from ipccache._error import Error
from ipccache._frameworks.description import Description
from ipccache._label import CPU, CUDA, DLPACK_DTYPES, ROCM, Label

_DTYPE_NAMES = {dtype: name for name, dtype in DLPACK_DTYPES.items()}
_PINNED = (3, 11)  # host memory of CUDA and ROCm
_LEGACY_STREAM = 1  # DLPack's number for CUDA's stream 0


@functools.lru_cache(maxsize=1024)
def _writer(label: Label, device: int, advice: str) -> _native.Writer:
    return _native.Writer(label.encode(), label.itemsize, label.itemsize, device, None, advice)


def _capsule(array: Any, stream: int | None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(stream=stream)


def describe(
    array: Any, stream: int | None, framework: str = "dlpack", advice: str = ""
) -> Description:
    """The producer orders its work before the stream, which by default is the default stream."""
    try:
        device_type, device = map(int, array.__dlpack_device__())
        if device_type == CPU or device_type in _PINNED:
            device_type, device, stream = CPU, -1, None
        elif device_type in (CUDA, ROCM):
            stream = stream or (_LEGACY_STREAM if device_type == CUDA else 0)
        else:
            raise BufferError(f"its DLPack device type is {device_type}, not a CPU, CUDA or ROCm")
        capsule = _capsule(array, stream)
    except (BufferError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"cannot share this {type(array).__name__}: {error}", "UNSUPPORTED") from error
    address, shape, strides, dtype, read_only = _native.read_capsule(capsule)
    if dtype not in _DTYPE_NAMES:
        raise Error(f"cannot share DLPack's dtype {dtype}; view it as bytes", "UNSUPPORTED")
    if strides is None:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    flags = ("read-only",) if read_only else ()
    label = Label(framework, device_type, _DTYPE_NAMES[dtype], dtype[1] * dtype[2] // 8, flags)
    return _writer(label, device, advice), (array, capsule), address, 0, shape, strides


def refuse_lazy(label: Label) -> None:
    if "conj" in label.flags or "neg" in label.flags:
        raise Error(
            "only PyTorch can take a lazily conjugated or negated tensor; have the owner share "
            "tensor.resolve_conj().resolve_neg()",
            "UNSUPPORTED",
        )


def reader(label: Label) -> _native.Reader:
    refuse_lazy(label)
    return _native.Reader(
        label.itemsize, label.device_type != CPU, lambda view, _: Array(view, label), None
    )
