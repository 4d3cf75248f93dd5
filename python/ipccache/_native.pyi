"""The compiled part. A device is an ordinal, and negative seconds never end."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

MAX_HOLDERS: int
# A handle, alone or with an object that keeps the stream alive.
_Stream: TypeAlias = int | tuple[int, object]

class Writer:
    """What arrays of one framework, dtype and device have in common. The host is device -1."""

    def __init__(
        self,
        label: str,
        itemsize: int,
        stride_unit: int,
        device: int,
        stream_of: Callable[[int], _Stream] | None,
        advice: str,
    ) -> None: ...

class Loan:
    def token(self) -> bytes: ...
    def tally(self) -> tuple[int, int, int, int]:
        """Holders that have yet to open it, that hold it, that have finished, and that died."""

    def wait(self, seconds: float, /) -> bool: ...
    def cancel(self) -> None: ...

class View:
    """An array in a mapping, which it keeps. Strides are in bytes; an empty array is at 0."""

    address: int
    device: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: int  # the same for arrays that share a storage
    alone: bool  # in its block

    def bytes(self, whole_block: bool, /) -> View: ...
    def capsule(
        self,
        device_type: int,
        dtype: tuple[int, int, int],
        versioned: bool,
        read_only: bool,
        negative_strides: bool,
        /,
    ) -> Any: ...
    def order(self, stream: _Stream, /) -> None:
        """Has the stream wait for the owner's work, and the loan's return for the stream."""

class Reader:
    """Makes the arrays of one label. `build` also gets a dict that lasts for one token."""

    def __init__(
        self,
        itemsize: int,
        on_device: bool,
        build: Callable[[View, dict[Any, Any]], Any],
        stream_of: Callable[[int], _Stream] | None,
    ) -> None: ...

class Hold:
    def wait(self, seconds: float, /) -> bool: ...
    def close(self) -> None: ...
    def undo(self) -> None:
        """Leaves the token as if it had not been opened."""

def lend(
    descriptions: Iterable[tuple[Writer, object, int, int, tuple[int, ...], tuple[int, ...]]],
    structure: builtins.bytes,
    stream: int | None,
    holders: int,
    expires: float,
    /,
) -> Loan: ...
def outstanding() -> list[Loan]: ...
def take(
    token: builtins.bytes,
    readers: dict[builtins.bytes, Reader],
    device: int,
    stream: _Stream | None,
    on_owner_exit: Callable[[bool], object] | None,
    slot_optional: bool,
    /,
) -> tuple[Hold, list[Any], builtins.bytes, dict[Any, Any]]:
    """Device -1 is the owner's. Gives the hold, the arrays, the structure and build's dict."""

def read_capsule(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, tuple[int, int, int], bool]:
    """The address, shape, strides in elements, dtype, and whether it is read-only."""

def reap() -> list[tuple[Callable[[bool], object] | None, bool]]:
    """Ends loans until an owner's death needs telling: to whom, and whether its work was done."""

def settle(seconds: float, /) -> None:
    """Waits until the streams have passed the signals that are queued in them."""

def reclaim(timeout_ms: int, /) -> None: ...
def trim() -> None: ...
def stats() -> dict[str, int]: ...
def version() -> str: ...
