"""The thread that ends loans while the program makes no call, and tells of dead owners."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import types
import warnings
import weakref
from multiprocessing.util import Finalize
from typing import Callable

from ipccache import _native

EXIT_PATIENCE_S = 1.0
_started = False
_starting = threading.Lock()


def _warn(complete: bool) -> None:
    if not complete:
        warnings.warn(
            "the owner of a loan died before its work was done, so what this process computed "
            "from it is not to be trusted; pass on_owner_exit= to ipccache.open to handle this",
            RuntimeWarning,
            stacklevel=1,
        )


def weakened(callback: Callable[[bool], object]) -> Callable[[bool], object]:
    """The garbage collector cannot see a cycle that passes through a loan."""
    if not isinstance(callback, types.MethodType) or not hasattr(callback.__self__, "__weakref__"):
        return callback
    method = weakref.WeakMethod(callback)
    return lambda complete: (method() or _warn)(complete)


def _tell(callback: Callable[[bool], object] | None, complete: bool) -> None:
    try:
        (callback or _warn)(complete)
    except BaseException:  # This thread has to go on.
        threading.excepthook(
            threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread()))
        )


def _tell_all(notices: list[tuple[Callable[[bool], object] | None, bool]]) -> None:
    for notice in notices:
        _tell(*notice)


def _run() -> None:
    while True:
        _tell_all(_native.reap())


def start() -> None:
    """Unless it runs already."""
    global _started
    if _started:
        return
    # Python starts no thread during its shutdown, when a Queue may still be sending.
    with _starting, contextlib.suppress(RuntimeError):
        if not _started:
            threading.Thread(target=_run, name="ipccache-reaper", daemon=True).start()
            _started = True
            # A process that exits straight after a close or a share is not to look as if it had
            # died midway. Unlike atexit, this runs in multiprocessing's children too.
            Finalize(None, _native.settle, (EXIT_PATIENCE_S,), exitpriority=-100)


def _forget() -> None:
    global _started, _starting
    _started, _starting = False, threading.Lock()


os.register_at_fork(after_in_child=_forget)
