"""Puts torch.multiprocessing's queues and pipes on loans, with no other change to a program."""

from __future__ import annotations

import contextlib
import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from ipccache import _cache, _messages, _native, _reaper
from ipccache._arguments import seconds
from ipccache._error import Error
from ipccache._frameworks import readers_for
from ipccache._frameworks.torch import flagged, flags_of, writer

__all__ = ["install"]

_lends_host, _expires = False, -1.0
_readers = readers_for("torch")


def install(*, host: bool = False, expires: float | None = None) -> None:
    """Lends the GPU tensors that multiprocessing sends from now on. Only senders need to call it.

    With `host`, CPU tensors that are not in shared memory are lent too. The receiver then gets a
    copy, where PyTorch would move the sender's tensor into shared memory. A tensor that has not
    been received within `expires` seconds is given up, as one left in a dead consumer's Queue.
    """
    global _lends_host, _expires
    _lends_host, _expires = host, seconds("expires", expires)
    ForkingPickler.register(torch.Tensor, _reduce_tensor)
    ForkingPickler.register(torch.nn.Parameter, _reduce_tensor)
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    _messages.cancel_lost_loans()


def _is_lent(storage: Any) -> bool:
    if storage.device.type == "cpu":
        return _lends_host and storage.nbytes() > 0 and not storage.is_shared()
    return bool(storage.device.type == "cuda" and storage.nbytes() > 0)


def _reduce_tensor(tensor: Any) -> Any:
    """Pickle sends each storage once, so tensors that share one in a message stay tied."""
    ordinary = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not (ordinary and tensor.is_leaf and _is_lent(storage := tensor.untyped_storage())):
        return reductions.reduce_tensor(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    kind: type = type(tensor)
    flags = flags_of(kind, tensor.requires_grad, tensor.is_conj(), tensor.is_neg())
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return _rebuild_tensor, (storage, tensor.dtype, layout, flags)


def _reduce_storage(storage: Any) -> Any:
    if not _is_lent(storage):
        return reductions.reduce_storage(storage)
    device = storage.device
    if device.type == "cuda":
        _observe_out_of_memory()
    _reaper.start()
    common = writer(torch.Tensor, torch.uint8, device)
    description = common, storage, storage.data_ptr(), 0, (storage.nbytes(),), (1,)
    loan = _native.lend((description,), b"", None, 1, _expires)
    _messages.record(loan)
    return _rebuild_storage, (loan.token(),)


# Pickles name these two, so processes of different releases rely on their names and arguments.


def _rebuild_storage(token: bytes) -> Any:
    _reaper.start()
    # Programs load one pickle in several processes, and keep the tensor alive themselves.
    return _native.take(token, _readers, -1, None, None, True)[1][0].untyped_storage()


def _rebuild_tensor(storage: Any, dtype: Any, layout: Any, flags: tuple[str, ...]) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)
    return flagged(tensor, flags) if flags else tensor


def _on_out_of_memory(*_: object) -> None:
    with contextlib.suppress(Error):
        _cache.reclaim()


@functools.cache
def _observe_out_of_memory() -> None:
    """PyTorch has no hook that makes it retry, so this readies the program's own second try.

    It starts CUDA, and so waits for the first GPU tensor: install() may come before a fork.
    """
    if torch.cuda.get_allocator_backend() == "native":
        torch._C._cuda_attach_out_of_memory_observer(_on_out_of_memory)
