"""The one exception."""

from __future__ import annotations

# ipccache_status_t, by value.
_STATUSES = (
    "SUCCESS",
    "INVALID",
    "NO_BACKEND",
    "UNSUPPORTED",
    "STALE",
    "UNREACHABLE",
    "BUSY",
    "NO_RESOURCES",
    "ACCESS",
    "TIMEOUT",
    "AGAIN",
    "VERSION",
    "ALREADY",
    "DRIVER",
)


class Error(RuntimeError):
    """Any failure. `status` is the C library's name for its kind, such as "UNREACHABLE"."""

    __module__ = "ipccache"

    def __init__(self, message: str, status: str | int = "INVALID") -> None:
        super().__init__(message)
        if isinstance(status, int):
            status = _STATUSES[min(status, len(_STATUSES) - 1)]
        self.status: str = status


def damaged(what: str) -> Error:
    return Error(f"the token is damaged: {what}")
