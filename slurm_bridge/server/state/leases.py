"""Lets one bridge at a time use a state folder, where locks fail or hold only within a node.

The lease is one file. Its holder renames it each second, and a new bridge takes it by renaming it
too. A rename is always decided by the file server, whatever a node has cached. So the holder's
next one fails, and it ends. The newest bridge wins, as a session that was cut off can linger.
"""

from __future__ import annotations

import contextlib
import errno
import os
import pathlib
import secrets
import shutil
import signal
import sys

from slurm_bridge.runner import freshness

_BEAT_SECONDS, _PATIENCE_SECONDS = 1, 30
_HANDOVER_SECONDS = 2 * _BEAT_SECONDS


class Lease:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder, self._own, self._side = folder, secrets.token_hex(8), 0

    def take(self) -> float:
        """Hold it until the process ends. Return how long the last holder may still be at work."""
        try:
            wait = freshness.patiently(self._seize, _PATIENCE_SECONDS)
        except OSError as error:
            remedy = "If that file system or its quota is full, free some room there"
            sys.exit(f"The bridge cannot take its lease in {self._folder}: {error}. {remedy}.")
        # A handler runs before any other code, also after the process was stopped for a while.
        signal.signal(signal.SIGALRM, self._beat)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.alarm(_BEAT_SECONDS)
        return wait

    def _file(self, side: int) -> pathlib.Path:
        return self._folder / f"{self._own}.{side}"

    def _seize(self) -> float:
        freshness.notice(str(self._folder))
        for name in freshness.names_in(str(self._folder)) if self._folder.exists() else ():
            # Both of its names, as the listing may be old.
            for side in "01":
                held = (self._folder / name).with_suffix(f".{side}")
                freshness.notice(str(held))
                with contextlib.suppress(FileNotFoundError):
                    held.rename(self._file(self._side))
                    return _HANDOVER_SECONDS
        # A folder can take the place only of an empty one, so there are never two leases.
        draft = self._folder.with_name(f"{self._folder.name}.{self._own}")
        try:
            draft.mkdir()
            (draft / self._file(self._side).name).touch()
            draft.rename(self._folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return 0

    def _beat(self, *_: object) -> None:
        try:
            self._file(self._side).rename(self._file(1 - self._side))
            self._side = 1 - self._side
        except OSError as error:
            # Over quota, even a new name can be refused, but only for a file that is there.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                os._exit(0)
        signal.alarm(_BEAT_SECONDS)
