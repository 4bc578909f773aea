"""Takes from this process all but its memory, its standard input and its standard output."""

import contextlib
import ctypes
import errno
import os
import resource
import struct

from balancer.rules import limits

_NOBODY = 65534
# The kernel's name for each machine, and its column in the table below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
ALLOWED_CALLS = {
    "read": (0, 63),
    "write": (1, 64),
    "brk": (12, 214),
    "mmap": (9, 222),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "madvise": (28, 233),
    "futex": (202, 98),
    "clock_gettime": (228, 113),
    "setitimer": (38, 103),
    "rt_sigreturn": (15, 139),
    "exit_group": (231, 94),
}

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_OFFSET, _MACHINE_OFFSET = 0, 4
_KILL, _REFUSE, _ALLOW = 0x80000000, 0x00050000 | errno.EPERM, 0x7FFF0000
_SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER_MODE = 4, 22, 38, 2
_CAPABILITIES_VERSION = 0x20080522


def confine() -> None:
    """Raises OSError unless every step took effect. Nothing can be imported afterwards."""
    program = seccomp_filter(os.uname().machine)
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, what: str) -> None:
        if result:
            raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")

    def prctl(option: int, *values: int) -> int:
        return int(libc.prctl(option, *map(ctypes.c_ulong, (*values, 0, 0, 0)[:4])))

    os.environ.clear()
    if os.geteuid() == 0:
        _leave_root()
    header = struct.pack("Ii", _CAPABILITIES_VERSION, 0)
    check(libc.capset(header, bytes(24)), "dropping capabilities")
    for kind, most in (
        (resource.RLIMIT_DATA, limits.MEMORY_BYTES),
        # This one also counts libraries and locales, whose size varies.
        (resource.RLIMIT_AS, 4 * limits.MEMORY_BYTES),
        (resource.RLIMIT_STACK, 8 << 20),
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_NOFILE, 0),
        (resource.RLIMIT_NPROC, 0),
    ):
        _, given = resource.getrlimit(kind)
        lower = most if given == resource.RLIM_INFINITY else min(most, given)
        resource.setrlimit(kind, (lower, lower))
    check(prctl(_SET_DUMPABLE, 0), "refusing debuggers")
    check(prctl(_SET_NO_NEW_PRIVS, 1), "refusing new privileges")
    code = ctypes.create_string_buffer(program)
    described = ctypes.create_string_buffer(
        struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    )
    check(prctl(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(described)), "seccomp")
    try:
        os.stat("/")  # noqa: PTH116
    except PermissionError:
        return
    raise OSError("seccomp: the filter has no effect")


def seccomp_filter(machine: str) -> bytes:
    """Written out here, as libseccomp would be one more thing to install wherever this runs."""
    if machine not in _MACHINES:
        raise OSError(f"there is no seccomp filter for {machine}")
    audit_name, column = _MACHINES[machine]
    numbers = [row[column] for row in ALLOWED_CALLS.values()]
    steps = [
        (_LOAD, 0, 0, _MACHINE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, audit_name),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _CALL_OFFSET),
        *((_JUMP_IF_EQUAL, len(numbers) - i, 0, number) for i, number in enumerate(numbers)),
        (_RETURN, 0, 0, _REFUSE),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _leave_root() -> None:
    # In a container, root may lack the right to become another user, or be its only one.
    # It then goes on without capabilities, under the same filter.
    with contextlib.suppress(PermissionError):
        os.setgroups([])
    for become in (os.setresgid, os.setresuid):
        try:
            become(_NOBODY, _NOBODY, _NOBODY)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
