"""Forbids pidfd_getfd, as a container's default seccomp profile does."""

import ctypes
import errno
import struct

PIDFD_GETFD = 438  # on every architecture
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def forbid_pidfd_getfd() -> None:
    """For this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    instructions = [
        (0x20, 0, 0, 0),  # Load the call's number.
        (0x15, 0, 1, PIDFD_GETFD),  # Unless it is that one, skip the refusal.
        (0x06, 0, 0, 0x50000 | errno.EPERM),
        (0x06, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    zero = ctypes.c_ulong(0)
    libc.prctl(PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), zero, zero, zero)
    libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program)
    if libc.syscall(PIDFD_GETFD, -1, 0, 0) != -1 or ctypes.get_errno() != errno.EPERM:
        raise OSError("cannot forbid pidfd_getfd")
