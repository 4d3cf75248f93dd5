"""An array of no framework."""

from __future__ import annotations

import sys
from typing import Any

from ipccache import _native
from ipccache._error import Error
from ipccache._label import CPU, Label


class Array:
    """Borrowed memory that any framework takes by its from_dlpack. It keeps the mapping."""

    __module__ = "ipccache"
    __slots__ = ("_label", "_view")

    def __init__(self, view: _native.View, label: Label) -> None:
        self._view, self._label = view, label

    def __repr__(self) -> str:
        return f"<ipccache.Array {self.dtype}{list(self.shape)} at {self.address:#x}>"

    @property
    def address(self) -> int:
        """Of element 0, in this process."""
        return self._view.address

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._view.strides

    @property
    def dtype(self) -> str:
        return str(self._label.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._label.device_type, self._view.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The consumer's stream waits for the owner's work, and the loan's return waits for it."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("an ipccache.Array cannot copy itself; take it as it is first")
        label = self._label
        versioned = max_version is not None and max_version[0] >= 1
        try:
            dtype, read_only = label.dlpack_dtype(), "read-only" in label.flags
            capsule = self._view.capsule(label.device_type, dtype, versioned, read_only, True)
        except Error as error:
            raise BufferError(str(error)) from error
        if label.device_type != CPU and stream != -1:
            # Only a handle is given. CuPy destroys a stream that is dropped, so its own is kept.
            cupy = sys.modules.get("cupy")
            self._view.order(
                (stream or 0, cupy and cupy.cuda.get_current_stream(self._view.device))
            )
        return capsule
