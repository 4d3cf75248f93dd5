"""The process's one cache of mappings."""

from __future__ import annotations

import math

from ipccache import _native
from ipccache._arguments import seconds


def reclaim(timeout: float | None = 1.0) -> None:
    """Waits until no holder maps memory that this process has freed.

    Call it between a framework's empty_cache() and an allocation that needs that memory.
    """
    _native.reclaim(math.ceil(max(-1, min(seconds("timeout", timeout) * 1000, 2**31 - 1))))


def trim() -> None:
    """Closes the mappings that no array here is using. It may wait for the GPU."""
    _native.trim()


def stats() -> dict[str, int]:
    """Hits and misses so far, and the mappings, bytes and exports of the moment."""
    return _native.stats()
