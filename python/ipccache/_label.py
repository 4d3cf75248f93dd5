"""A label says what a holder is to make of an array's bytes. Dtypes go by NumPy's names."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ipccache._error import Error, damaged

# DLPack's device types.
CPU, CUDA, ROCM = 1, 2, 10

_FLOAT8S = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
# DLPack's code, bits and lanes for each dtype that it has and that fills whole bytes.
DLPACK_DTYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (32, 64, 128)},
    "bool": (6, 8, 1),
    **{f"float8_{name}": (code, 8, 1) for code, name in enumerate(_FLOAT8S, 7)},
    "float4_e2m1fn_x2": (17, 4, 2),
}
BYTE = DLPACK_DTYPES["uint8"]


class Label(NamedTuple):
    framework: str
    device_type: int
    dtype: Any  # a name; for NumPy's other dtypes, the `descr` of an .npy file
    itemsize: int
    flags: tuple[str, ...] = ()

    def encode(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    def dlpack_dtype(self) -> tuple[int, int, int]:
        if isinstance(self.dtype, str) and self.dtype in DLPACK_DTYPES:
            return DLPACK_DTYPES[self.dtype]
        raise Error(f"DLPack has no dtype {self.dtype!r}", "UNSUPPORTED")


def decode(text: bytes) -> Label:
    try:
        framework, device_type, dtype, itemsize, flags, *_ = json.loads(text)
        label = Label(framework, device_type, dtype, itemsize, tuple(flags))
    except (ValueError, TypeError, RecursionError):
        raise damaged("a type cannot be read") from None
    kinds = type(framework), type(device_type), type(itemsize)
    if kinds != (str, int, int) or device_type not in (CPU, CUDA, ROCM) or itemsize >> 31:
        raise damaged("a type is out of range")
    return label
