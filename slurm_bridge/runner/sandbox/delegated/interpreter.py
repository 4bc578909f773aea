"""Brings this Python into a container, as an image may have no program that could start another."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator

import slurm_bridge
from slurm_bridge.runner.sandbox.delegated.roots import OWN, Root

LIBRARIES, SCRIPT = f"{OWN}/libraries", f"{OWN}/start"
_PYTHON, _LOADER, _RUNNER = f"{OWN}/bin/python", f"{OWN}/loader", f"{OWN}/runner"
ARGV = (_LOADER, "--library-path", LIBRARIES, _PYTHON, "-I", "-S", SCRIPT)
_SOURCE = f"""#!{_LOADER} {_PYTHON}
import sys
sys.path.insert(0, {_RUNNER!r})
from slurm_bridge.runner.sandbox.delegated import starter
starter.main()
"""
_INTERPRETER_BASE = 7


class _Loaded(ctypes.Structure):
    """The start of the C library's `link_map`."""

    _fields_ = (
        *(("base", ctypes.c_size_t), ("name", ctypes.c_char_p)),
        *(("dynamic", ctypes.c_void_p), ("next", ctypes.c_void_p)),
    )


def add(root: Root, folder: str) -> None:
    with open(f"{folder}/start", "w") as script:
        script.write(_SOURCE)
        os.fchmod(script.fileno(), 0o755)
    standard = os.path.dirname(os.__file__)
    files = {
        SCRIPT: script.name,
        _PYTHON: "/proc/self/exe",
        _RUNNER: os.path.dirname(slurm_bridge.__path__[0]),
        # Where Python looks, from its own place.
        f"{OWN}/{sys.platlibdir}/{os.path.basename(standard)}": standard,
    }
    files |= {target: path for target, path in _loaded() if not path.startswith(f"{standard}/")}
    for target, path in files.items():
        root.bind(os.path.realpath(path), target, read_only=True)


def _loaded() -> Iterator[tuple[str, str]]:
    """Each library under the name by which it was asked for, which /proc does not tell."""
    libc = ctypes.CDLL(None)
    libc.getauxval.restype = ctypes.c_size_t
    address = libc._handle
    while address:
        library = _Loaded.from_address(address)
        if (path := os.fsdecode(library.name or b"")).startswith("/"):
            is_loader = library.base == libc.getauxval(_INTERPRETER_BASE)
            yield _LOADER if is_loader else f"{LIBRARIES}/{os.path.basename(path)}", path
        address = library.next
