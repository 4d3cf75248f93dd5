"""Prints CUDA device 0's name and the driver's path. With no device it says why and exits 77."""

import ctypes
import re
import sys
from pathlib import Path

SKIPPED = 77


def describe(want_double: bool) -> str:
    driver = ctypes.CDLL("libcuda.so.1")
    if hasattr(driver, "double_count") != want_double:
        raise OSError("libcuda.so.1 is " + ("not the double" if want_double else "a test double"))
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise OSError(f"the CUDA driver gives error {code}")
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def driver_path() -> str:
    return str(re.findall(r"/.*/libcuda\.so.*", Path("/proc/self/maps").read_text())[0])


if __name__ == "__main__":
    try:
        print(describe("--double" in sys.argv), driver_path(), sep="\n")
    except OSError as error:
        print(f"skipped: no NVIDIA card: {error}")
        sys.exit(SKIPPED)
