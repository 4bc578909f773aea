"""A few checks in the manner of the CIS benchmarks. Passing them is no certification."""

from __future__ import annotations

import contextlib
import posixpath
import re
import stat
from collections.abc import Callable, Iterator

from profiler import values
from profiler.machines import Machine
from profiler.values import Values

NAMES = ("hardening", "failedChecks")
_MAX_INCLUDE_DEPTH = 4

Check = Callable[[Machine], bool]


def _sshd_lines(machine: Machine, name: str, depth: int = 0) -> Iterator[list[str]]:
    for line in machine.text(name).splitlines():
        key, *words = re.split(r"[\s=]+", line.strip().replace('"', ""))
        if key.lower() == "match":
            return
        if key.lower() != "include":
            yield [key.lower(), *map(str.lower, words)]
        elif depth < _MAX_INCLUDE_DEPTH:
            patterns = (posixpath.join("etc/ssh", word).lstrip("/") for word in words)
            for included in (file for pattern in patterns for file in machine.glob(pattern)):
                yield from _sshd_lines(machine, included, depth + 1)


def _sshd(keyword: str, default: str) -> Check:
    """Passes unless the setting is `yes`. As in sshd, the first line that has it decides."""

    def check(machine: Machine) -> bool:
        lines = _sshd_lines(machine, "etc/ssh/sshd_config")
        return next((line[1] for line in lines if line[0] == keyword), default) != "yes"

    return check


def _sysctl(name: str, *safe: int) -> Check:
    return lambda machine: machine.number(f"proc/sys/{name}") in safe


def _mode(name: str, forbidden: int) -> Check:
    return lambda machine: not machine.path(name).stat().st_mode & forbidden


def _accounts(machine: Machine, name: str) -> list[list[str]]:
    rows = [line.split(":") for line in machine.text(name).splitlines() if line.count(":") > 2]
    if not rows:
        raise ValueError(f"/{name} lists no account")
    return rows


def _only_root_has_uid_0(machine: Machine) -> bool:
    return all(row[0] == "root" for row in _accounts(machine, "etc/passwd") if row[2] == "0")


def _cpu_is_mitigated(machine: Machine) -> bool:
    folder = "sys/devices/system/cpu/vulnerabilities"
    states = (machine.text(f"{folder}/{name}") for name in machine.entries(folder))
    return not any(state.startswith("Vulnerable") for state in states)


CHECKS: dict[str, Check] = {
    "ssh-no-root-password": _sshd("permitrootlogin", "prohibit-password"),
    "ssh-no-passwords": _sshd("passwordauthentication", "yes"),
    "ssh-no-empty-passwords": _sshd("permitemptypasswords", "no"),
    "passwd-protected": _mode("etc/passwd", 0o022),
    "shadow-protected": _mode("etc/shadow", 0o037),
    "one-superuser": _only_root_has_uid_0,
    "no-empty-passwords": lambda machine: all(row[1] for row in _accounts(machine, "etc/shadow")),
    "tmp-sticky": lambda machine: bool(machine.path("tmp").stat().st_mode & stat.S_ISVTX),
    "address-randomization": _sysctl("kernel/randomize_va_space", 2),
    "no-setuid-dumps": _sysctl("fs/suid_dumpable", 0),
    "protected-symlinks": _sysctl("fs/protected_symlinks", 1),
    "protected-hardlinks": _sysctl("fs/protected_hardlinks", 1),
    "no-icmp-redirects": _sysctl("net/ipv4/conf/all/accept_redirects", 0),
    "syn-cookies": _sysctl("net/ipv4/tcp_syncookies", 1, 2),
    "cpu-mitigations": _cpu_is_mitigated,
}


def describe(machine: Machine) -> Values:
    """A check that cannot be made neither passes nor fails."""
    results = {}
    for name, check in CHECKS.items():
        with contextlib.suppress(OSError, ValueError, IndexError):
            results[name] = check(machine)
    if len(results) < len(CHECKS) / 3:
        raise ValueError(f"only {len(results)} of {len(CHECKS)} checks found their files")
    failed = [name for name, passed in results.items() if not passed]
    passed, skipped = len(results) - len(failed), [name for name in CHECKS if name not in results]
    note = f"{passed} of {len(results)} checks pass"
    note += f"; could not check {', '.join(skipped)}" if skipped else ""
    share = values.measured(round(100 * passed / len(results)), note)
    return {"hardening": share, "failedChecks": values.measured(failed)}
