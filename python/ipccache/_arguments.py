"""Reads streams, devices and times in the forms that the frameworks and their users give them."""

from __future__ import annotations

import numbers
import operator
import re
from typing import Any

from ipccache._error import Error


def whole_number(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "ptr", stream)
    number = whole_number(handle)
    if number is None or not 0 <= number < 1 << 63:
        raise Error(f"stream must be a PyTorch or CuPy stream, or its handle, not {stream!r}")
    return number


def device_ordinal(device: Any) -> int:
    """-1 stands for the owner's GPU."""
    number = whole_number(device)
    if number is None and hasattr(device, "local_hardware_id"):  # JAX
        number = None if device.platform == "cpu" else whole_number(device.local_hardware_id)
    elif number is None and hasattr(device, "pci_bus_id"):  # CuPy
        number = whole_number(device.id)
    elif number is None:
        pattern = r"(?:cuda|hip|rocm|gpu)|(?:(?:cuda|hip|rocm|gpu) *: *)?([0-9]{1,9})"
        found = re.fullmatch(pattern, str(device).strip().lower())
        if found and found[1] is None:
            return -1
        number = int(found[1]) if found else None
    if number is None or not 0 <= number < 1 << 31:
        raise Error(
            f"device must be a GPU such as 0 or 'cuda:1', not {device!r}; "
            "host arrays stay on the host whatever it is"
        )
    return number


def seconds(name: str, value: Any) -> float:
    """-1 stands for None."""
    if value is None:
        return -1.0
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise Error(f"{name} must be None or a number of seconds from 0 on, not {value!r}")
    return float(value)
