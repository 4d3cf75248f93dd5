"""open() and what it gives."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Callable

from ipccache import _native, _reaper
from ipccache._arguments import device_ordinal, seconds, stream_handle
from ipccache._error import Error
from ipccache._frameworks import readers_for
from ipccache._structure import rebuild

_CLOSED = object()


class Borrowed:
    """An opened token. As a context manager it gives `value`, and closes at the end.

    If it is never closed, the loan is returned when it and the last of its arrays are dropped.
    """

    __module__ = "ipccache"
    __slots__ = ("_finishers", "_hold", "_value")

    def __init__(self, hold: _native.Hold, value: Any, finishers: list[Callable[[], None]]) -> None:
        self._hold, self._value, self._finishers = hold, value, finishers

    def __enter__(self) -> Any:
        return self.value

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise Error("an opened token stays with its holder")

    @property
    def value(self) -> Any:
        """What was shared."""
        if self._value is _CLOSED:
            raise Error("the loan has been returned")
        return self._value

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the owner's work on the arrays is done; False after `timeout` seconds.

        Raises Error if the owner died first. Streams wait by themselves, so this is for the CPU,
        and for making sure before a result is used. It may follow close().
        """
        return self._hold.wait(seconds("timeout", timeout))

    def close(self) -> None:
        """Returns the loan after the work queued so far. The arrays are then the owner's again.

        Raises Error if the owner is known to have died before its work was done.
        """
        self._value = _CLOSED
        try:
            while self._finishers:
                self._finishers.pop()()
        finally:
            self._hold.close()


def _token_bytes(token: Any) -> bytes:
    try:
        return bytes(token if hasattr(token, "__bytes__") else memoryview(token))
    except (TypeError, ValueError):
        raise Error(f"a token is the bytes of a loan, not a {type(token).__name__}") from None


def open(
    token: bytes | bytearray | memoryview,
    stream: Any = None,
    device: Any = None,
    *,
    framework: str | None = None,
    on_owner_exit: Callable[[bool], object] | None = None,
) -> Borrowed:
    """Maps what a token lends. Work on `stream` comes after the owner's; this waits for no GPU.

    By default `stream` is the framework's current one, and `device` is the owner's GPU. Arrays
    arrive in the framework that shared them, or in `framework`: "torch", "cupy", "jax", "numpy",
    or "dlpack" for an ipccache.Array. If this fails, the token can be opened again.

    If the owner dies before the loan is returned, another thread calls `on_owner_exit(complete)`.
    `complete` says whether the owner's work on the arrays was done, so that they can be trusted.
    A method does not keep its object alive, since that object often keeps the arrays.
    """
    if type(token) is not bytes:
        token = _token_bytes(token)
    if on_owner_exit is not None and not callable(on_owner_exit):
        raise Error(f"on_owner_exit must be a function, not {on_owner_exit!r}")
    _reaper.start()
    hold, arrays, structure, scratch = _native.take(
        token,
        readers_for(framework),
        -1 if device is None else device_ordinal(device),
        None if stream is None else (stream_handle(stream), stream),
        on_owner_exit and _reaper.weakened(on_owner_exit),
        False,
    )
    try:
        return Borrowed(hold, rebuild(structure, arrays), scratch.get("finishers", []))
    except BaseException:
        hold.undo()
        raise
