"""Makes and removes the folders of PersistentVolumes. Only its account can reach each."""

from __future__ import annotations

import asyncio
import os
import pathlib
import re
import subprocess

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.jobs import spool_worker, spools
from slurm_bridge.slurm import accounts
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Busy, Refusal

_PATIENCE_SECONDS = 10
# Without the account's folder, the file system may not be mounted. `volumes` may be a link.
_ENTER = """cd "$2" || exit; [ -e volumes ] || exit 0
cd volumes && [ "$(stat -c %u .)" = "$3" ] || exit"""
_REMOVE = 'rm -rf --one-file-system -- "$1"'
# A container's root may have taken the account's own rights away.
_REMOVE_OWN = f'[ -L "$1" ] || chmod -Rf u+rwX -- "$1"; {_REMOVE}'


class Volumes:
    def __init__(self, workers: spools.Spools) -> None:
        self._workers = workers
        self._removals: dict[pathlib.Path, asyncio.Future[None]] = {}

    async def make(self, volume: pb.Volume) -> str:
        account, folder = _find(volume)
        if volume.parent:
            await asyncio.to_thread(spools.make_shared_folder, volume.parent)
        await self._workers.call(account, spool_worker.create_volume, str(folder))
        return str(folder)

    async def remove(self, volume: pb.Volume) -> None:
        """Not by the account's worker, as millions of files would hold up its pods."""
        account, folder = _find(volume)
        if folder not in self._removals:
            work = asyncio.to_thread(_remove, account, folder)
            self._removals[folder] = asyncio.ensure_future(work)
        if not (await asyncio.wait([self._removals[folder]], timeout=_PATIENCE_SECONDS))[0]:
            raise Busy(f"{folder} is still being removed")
        if removal := self._removals.pop(folder, None):
            removal.result()


def _find(volume: pb.Volume) -> tuple[Account, pathlib.Path]:
    if not re.fullmatch(r"pvc-[-0-9a-f]{36}", volume.name):
        raise Refusal(f"{volume.name!r} is not the name of a volume that Sluice has made.")
    account = accounts.look_up(volume.account)
    return account, pathlib.Path(spools.own_folder(account, volume.parent), "volumes", volume.name)


def _remove(account: Account, folder: pathlib.Path) -> None:
    def run(script: str, *, as_account: bool) -> str:
        switch = as_account and os.geteuid() != account.uid
        script = f"{_ENTER}; {script}"
        done = subprocess.run(
            ["sh", "-c", script, "sh", folder.name, str(folder.parents[1]), str(account.uid)],
            user=account.uid if switch else None,
            group=account.gid if switch else None,
            extra_groups=account.groups if switch else None,
            cwd="/",
            capture_output=True,
            text=True,
            errors="replace",
        )
        return done.stderr[-300:].strip() or "it is not the account's" if done.returncode else ""

    # What a pod on a kubelet has written belongs to that pod's user.
    failure = run(_REMOVE_OWN, as_account=True)
    if failure and (os.geteuid() or run(_REMOVE, as_account=False)):
        raise Refusal(f"{folder} cannot be removed: {failure}")
