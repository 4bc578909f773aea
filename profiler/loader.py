"""Starts the profiler over SSH. This file is sent alone, so it imports no other.

It reads the names of the files that the manager offers, each of which holds its SHA-256, and asks
for those that are missing. The first is the program, which then answers one line of JSON at a time
until the manager hangs up.
"""

from __future__ import annotations

import hashlib
import json
import os
import pathlib
import sys
import zlib

FOLDER = pathlib.Path("/var/cache/sluice/profiler")
# A login script may have printed something, with no end of line.
MARK = "\nsluice: "


def _reply(reply: object) -> None:
    print(MARK + json.dumps(reply), flush=True)


def _is_intact(path: pathlib.Path) -> bool:
    return path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == path.stem


def _fetch(names: list[str]) -> None:
    missing = [name for name in names if not _is_intact(FOLDER / name)]
    _reply({"missing": missing})
    for path in (FOLDER / name for name in missing):
        data = zlib.decompress(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
        FOLDER.mkdir(parents=True, exist_ok=True)
        for old in FOLDER.glob(f"*{path.suffix}*"):
            old.unlink(missing_ok=True)
        draft = FOLDER / f"{path.name}.{os.getpid()}"
        draft.write_bytes(data)
        draft.replace(path)


def main() -> None:
    os.umask(0o022)
    os.chdir("/")
    names = json.loads(sys.stdin.buffer.readline())
    _fetch(names)
    sys.path.insert(0, str(FOLDER / names[0]))
    from profiler import remote

    for line in sys.stdin.buffer:
        _reply(remote.answer(json.loads(line), FOLDER))
    # A probe's thread may still hang on a device.
    os._exit(0)


if __name__ == "__main__":
    main()
