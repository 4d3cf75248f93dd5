"""NumPy. Its arrays go by address, since its DLPack lacks bfloat16, dates, strings and records."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
from typing import Any

import numpy
from numpy.lib import format as npy

from ipccache import _native
from ipccache._error import Error, damaged
from ipccache._frameworks.description import Description
from ipccache._frameworks.dlpack import refuse_lazy
from ipccache._label import CPU, DLPACK_DTYPES, Label

_ML_PREFIXES = ("bfloat", "float4_", "float6_", "float8_", "int2", "int4", "uint2", "uint4")


def dtype_name(dtype: Any) -> Any:
    if dtype.hasobject:
        raise Error(f"cannot share dtype {dtype}: its elements are pointers", "UNSUPPORTED")
    if dtype.isnative and (dtype.name in DLPACK_DTYPES or dtype.name.startswith(_ML_PREFIXES)):
        return dtype.name
    with contextlib.suppress(TypeError, ValueError):
        descr = npy.dtype_to_descr(dtype)
        if npy.descr_to_dtype(descr) == dtype:
            return descr
    raise Error(
        f"cannot share dtype {dtype}, which an .npy file could not hold either; for fields that "
        "are out of order, use numpy.lib.recfunctions.repack_fields",
        "UNSUPPORTED",
    )


def _descr(node: Any) -> Any:
    """JSON has turned the tuples into lists."""
    if isinstance(node, str):
        return node
    return [
        (name if isinstance(name, str) else tuple(name), _descr(inner), *map(tuple, shape))
        for name, inner, *shape in node
    ]


def dtype_of(label: Label) -> Any:
    refuse_lazy(label)
    try:
        if isinstance(label.dtype, str) and label.dtype.startswith(_ML_PREFIXES):
            importlib.import_module("ml_dtypes")  # It tells NumPy those names.
        dtype = npy.descr_to_dtype(_descr(label.dtype))
    except ImportError as error:
        raise Error(f"NumPy needs ml_dtypes for {label.dtype}", "UNSUPPORTED") from error
    except (TypeError, ValueError, SyntaxError, LookupError, RecursionError, Warning) as error:
        raise Error(f"NumPy has no dtype {json.dumps(label.dtype)}", "UNSUPPORTED") from error
    if dtype.hasobject or dtype.shape or dtype.itemsize != label.itemsize:
        raise damaged("a dtype is not as named")
    return dtype


@functools.lru_cache(maxsize=1024)
def _writer(dtype: Any, flags: tuple[str, ...]) -> _native.Writer:
    label = Label("numpy", CPU, dtype_name(dtype), dtype.itemsize, flags)
    return _native.Writer(label.encode(), dtype.itemsize, 1, -1, None, "")


def describe(value: Any, stream: int | None) -> Description:
    if type(value) is not numpy.ndarray and isinstance(value, numpy.ma.MaskedArray):
        raise Error("cannot share a MaskedArray; share its data and its mask", "UNSUPPORTED")
    array = numpy.asarray(value)
    address, read_only = array.__array_interface__["data"]
    flags = ("scalar",) if isinstance(value, numpy.generic) else ("read-only",) * read_only
    return _writer(array.dtype, flags), array, address, 0, array.shape, array.strides


class _Bytes:
    """A block, as the base of the arrays in it."""

    def __init__(self, view: _native.View) -> None:
        self.view = view
        interface = {"shape": view.shape, "typestr": "|u1", "data": (view.address, False)}
        self.__array_interface__ = {**interface, "version": 3}


def reader(label: Label) -> _native.Reader:
    if label.device_type != CPU:
        raise Error("NumPy cannot take an array that is on a GPU", "UNSUPPORTED")
    dtype = dtype_of(label)

    def build(view: _native.View, scratch: dict[Any, Any]) -> Any:
        if not view.address:
            array = numpy.ndarray(view.shape, dtype)
        else:
            block = view.bytes(True)
            key = "numpy", view.block
            if key not in scratch:
                scratch[key] = numpy.asarray(_Bytes(block))
            offset = view.address - block.address
            array = numpy.ndarray(view.shape, dtype, scratch[key], offset, view.strides)
        if "scalar" in label.flags:
            return array.copy()[()]
        array.flags.writeable = "read-only" not in label.flags
        return array

    return _native.Reader(label.itemsize, False, build, None)
