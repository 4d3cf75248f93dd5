"""PyTorch. Tensors that share a storage in the owner share one in the holder."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ipccache import _native
from ipccache._error import Error, damaged
from ipccache._frameworks.description import Description
from ipccache._label import BYTE, CPU, CUDA, DLPACK_DTYPES, ROCM, Label

_DEVICE_TYPE = ROCM if torch.version.hip else CUDA
_ADVICE = (
    "In PyTorch, set PYTORCH_CUDA_ALLOC_CONF=backend:native (expandable_segments:True may be "
    "added), and leave TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC unset"
)
# The other dtypes are not in every release's DLPack, and arrive as views of bytes.
_BY_DLPACK = {name for name in DLPACK_DTYPES if "_" not in name} - {"complex32"}
_FLAGS = ("parameter", "requires_grad", "conj", "neg")
# torch.from_dlpack adds a microsecond, and torch.cuda.current_stream several.
_from_capsule = torch._C._from_dlpack
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def _refuse(what: str) -> Error:
    return Error(f"cannot share {what}", "UNSUPPORTED")


@functools.lru_cache(maxsize=1024)
def flags_of(kind: type, *requires_grad_conj_neg: bool) -> tuple[str, ...]:
    values = issubclass(kind, torch.nn.Parameter), *requires_grad_conj_neg
    return tuple(flag for flag, is_set in zip(_FLAGS, values) if is_set)


@functools.lru_cache(maxsize=1024)
def writer(kind: Any, dtype: Any, device: Any, *requires_grad_conj_neg: bool) -> _native.Writer:
    name = str(dtype).removeprefix("torch.")
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _refuse(f"a {kind.__name__}; share the ordinary tensors that it is made of")
    if name.startswith("q"):
        raise _refuse("a quantized tensor; share its int_repr() and its scales")
    if device.type not in ("cpu", "cuda"):
        raise _refuse(f"a tensor on the device '{device}'")
    flags = flags_of(kind, *requires_grad_conj_neg)
    device_type, index = (CPU, -1) if device.type == "cpu" else (_DEVICE_TYPE, device.index)
    label = Label("torch", device_type, name, dtype.itemsize, flags).encode()
    return _native.Writer(label, dtype.itemsize, dtype.itemsize, index, _current_stream, _ADVICE)


def describe(tensor: Any, stream: int | None) -> Description:
    """The storage is kept, not the tensor, which can be given another."""
    kind: type = type(tensor)
    try:
        flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
        common = writer(kind, tensor.dtype, tensor.device, *flags)
        storage = tensor.untyped_storage()
        base = storage.data_ptr()  # 0 once it has been resized to nothing, as FSDP does
        return common, storage, base and tensor.data_ptr(), base, tensor.shape, tensor.stride()
    except Error:
        raise
    except (RuntimeError, ValueError) as error:
        raise _refuse(f"a sparse, nested or uninitialized tensor: {error}") from error


def _on_storage(view: _native.View, label: Label, dtype: Any, scratch: dict[Any, Any]) -> Any:
    """A view of its block, or of its own bytes if it is not aligned to the block's."""
    block = view.bytes(True)
    key: Any = "torch", view.block
    if (view.address - block.address) % label.itemsize:
        block, key = view.bytes(False), object()
    if key not in scratch:
        capsule = block.capsule(label.device_type, BYTE, False, False, False)
        scratch[key] = _from_capsule(capsule).untyped_storage()
    axes = zip(view.shape, view.strides)
    if any(length > 1 and (stride < 0 or stride % label.itemsize) for length, stride in axes):
        raise Error(
            f"PyTorch cannot take strides of {view.strides} bytes; have the owner share a "
            "contiguous copy",
            "UNSUPPORTED",
        )
    offset = (view.address - block.address) // label.itemsize
    strides = [abs(stride) // label.itemsize for stride in view.strides]
    tensor = torch.empty(0, dtype=dtype, device=scratch[key].device)
    return tensor.set_(scratch[key], offset, view.shape, strides)


def _empty(view: _native.View, label: Label, dtype: Any) -> Any:
    device = "cpu" if label.device_type == CPU else f"cuda:{view.device}"
    strides = [abs(stride) // label.itemsize for stride in view.strides]
    return torch.empty_strided(view.shape, strides, dtype=dtype, device=device)


def flagged(tensor: Any, flags: tuple[str, ...]) -> Any:
    if "conj" in flags:
        tensor = tensor.conj()
    if "neg" in flags:
        tensor = torch._neg_view(tensor)
    if "parameter" in flags:
        return torch.nn.Parameter(tensor, requires_grad="requires_grad" in flags)
    return tensor.detach().requires_grad_() if "requires_grad" in flags else tensor


def _start(label: Label) -> None:
    if label.device_type == CPU:
        return
    if label.device_type != _DEVICE_TYPE or not torch.cuda.is_available():
        raise Error("the arrays are on a GPU that this PyTorch cannot use", "NO_BACKEND")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise Error(f"PyTorch cannot start the GPU: {error}", "NO_BACKEND") from error


def reader(label: Label) -> _native.Reader:
    dtype = vars(torch).get(label.dtype) if isinstance(label.dtype, str) else None
    if not isinstance(dtype, torch.dtype) or label.dtype.startswith("q"):
        raise Error(f"this PyTorch has no dtype {label.dtype!r}", "UNSUPPORTED")
    if dtype.itemsize != label.itemsize:
        raise damaged("a dtype is not as named")
    _start(label)
    direct = DLPACK_DTYPES[label.dtype] if label.dtype in _BY_DLPACK else None
    device_type, flags = label.device_type, label.flags

    def build(view: _native.View, scratch: dict[Any, Any]) -> Any:
        if not view.address:
            tensor = _empty(view, label, dtype)
        elif direct and view.alone:
            tensor = _from_capsule(view.capsule(device_type, direct, False, False, False))
        else:
            tensor = _on_storage(view, label, dtype, scratch)
        return flagged(tensor, flags) if flags else tensor

    return _native.Reader(label.itemsize, device_type != CPU, build, _current_stream)
