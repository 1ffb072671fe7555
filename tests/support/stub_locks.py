"""Runs a command whose every `flock` returns a fixed result without locking, as on some cluster file systems.

It takes a seccomp filter, because the product makes the system call itself and not through libc.
"""

import ctypes
import errno
import os
import struct
import sys

RESULTS = {"ENOSYS": errno.ENOSYS, "ENOLCK": errno.ENOLCK, "granted": 0}
FLOCK = {"x86_64": 73, "aarch64": 32}
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RETURN_ERRNO, ALLOW = 0x0005_0000, 0x7FFF_0000


def stub_locks(result):
    """The `wrap` for a command whose locks all give `result`, a key of RESULTS."""
    return [sys.executable, "-I", "-S", __file__, result]


def main(result, *command):
    steps = [
        (LOAD_NUMBER, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, FLOCK[os.uname().machine]),
        (RETURN, 0, 0, RETURN_ERRNO | RESULTS[result]),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    if prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(PR_SET_SECCOMP, MODE_FILTER, ctypes.addressof(program), 0, 0):
        sys.exit(f"cannot install the filter: {os.strerror(ctypes.get_errno())}")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
