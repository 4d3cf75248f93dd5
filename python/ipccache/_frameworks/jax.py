"""JAX. It shows no stream, so a holder waits for its computations before it returns a loan."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

import jax

from ipccache import _native
from ipccache._array import Array
from ipccache._error import Error
from ipccache._frameworks import dlpack
from ipccache._frameworks.description import Description
from ipccache._label import CPU, CUDA, ROCM, Label

_PLATFORMS = {CPU: "cpu", CUDA: "cuda", ROCM: "rocm"}
_ADVICE = "In JAX, unset XLA_PYTHON_CLIENT_ALLOCATOR and TF_GPU_ALLOCATOR"


def describe(array: Any, stream: int | None) -> Description:
    return dlpack.describe(array, stream, "jax", _ADVICE)


def _live_arrays(platform: str) -> list[Any]:
    try:
        return list(jax.live_arrays(platform))
    except RuntimeError:  # JAX_PLATFORMS has left it out.
        return []


class _Arrays:
    """One token's arrays. Each of them keeps this, and this keeps the loan."""

    def __init__(self, view: _native.View) -> None:
        self.view: _native.View | None = view

    def add(self, array: Any) -> None:
        weakref.finalize(array, lambda kept: None, self)

    def finish(self) -> None:
        """Whatever has read the arrays and still matters has a live result."""
        platforms = {"cpu", jax.default_backend()} if self.view else ()
        for result in (each for platform in platforms for each in _live_arrays(platform)):
            with contextlib.suppress(RuntimeError):  # deleted meanwhile, or its computation failed
                result.block_until_ready()
        self.view = None

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.finish()


def reader(label: Label) -> _native.Reader:
    dlpack.refuse_lazy(label)
    label.dlpack_dtype()
    try:
        devices = jax.local_devices(backend=_PLATFORMS[label.device_type])
        dtype = jax.numpy.dtype(label.dtype)
    except (RuntimeError, TypeError) as error:
        raise Error(f"JAX cannot take the arrays: {error}", "UNSUPPORTED") from error

    def build(view: _native.View, scratch: dict[Any, Any]) -> Any:
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise Error(f"JAX would narrow {dtype}; set JAX_ENABLE_X64=1", "UNSUPPORTED")
        if not view.address:
            here = [device for device in devices if device.local_hardware_id == view.device]
            return jax.numpy.zeros(view.shape, dtype, device=(here or devices)[0])
        try:
            array = jax.dlpack.from_dlpack(Array(view, label))
        except Error:
            raise
        except (RuntimeError, ValueError, BufferError) as error:
            raise Error(f"JAX cannot take the array: {error}", "UNSUPPORTED") from error
        if "jax" not in scratch:
            scratch["jax"] = _Arrays(view)
            scratch.setdefault("finishers", []).append(scratch["jax"].finish)
        scratch["jax"].add(array)
        return array

    return _native.Reader(label.itemsize, label.device_type != CPU, build, None)
