"""Asks a site what it shows to an account, and asks seldom for what it has denied."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import time
from collections.abc import Awaitable, Callable, Sequence

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.errors import Outage
from slurm_bridge.slurm.guest import associations, views

_SELDOM_SECONDS = 3600
_DENIED = "Access/permission denied"
_PRIVATE = {
    "nodes": "Nodes offer no features, and are taken to have the login node's architecture",
    "partitions": "a pod that needs a certain one names it in slurm.sluice.dev/partition",
}


class Survey:
    def __init__(self, settings: Callable[[], Awaitable[views.Fields]]) -> None:
        self._settings = settings
        self._denied_at: dict[str, float] = {}
        self._associations: dict[str, tuple[float, list[associations.Association]]] = {}
        self._seen: list[str] = []

    def findings(self) -> list[str]:
        hidden = (item for item in _PRIVATE.items() if item[0] in self._denied_at)
        return [*(f"The site keeps its {what} private: {so}." for what, so in hidden), *self._seen]

    async def unless_private(self, what: str, ask: Callable[[], Awaitable[str]]) -> str:
        """slurmctld logs each request that PrivateData denies as a security violation."""
        if time.monotonic() - self._denied_at.get(what, float("-inf")) < _SELDOM_SECONDS:
            return ""
        try:
            text = await ask()
        except Outage as error:
            if _DENIED not in str(error):
                raise
            self._denied_at[what] = time.monotonic()
            return ""
        self._denied_at.pop(what, None)
        return text

    async def view(
        self, nodes: Sequence[pb.Node], partitions: Sequence[views.Fields]
    ) -> pb.Cluster:
        """That of this process's own account."""
        try:
            me = pwd.getpwuid(os.geteuid())
        except KeyError:
            raise Outage("The site's directory of accounts does not answer") from None
        groups = map(_group_name, os.getgrouplist(me.pw_name, me.pw_gid))
        known = await self.associations(me.pw_name, _SELDOM_SECONDS)
        guest = views.Guest(set(groups), known, os.uname().machine)
        cluster = views.of(nodes, partitions, await self._settings(), guest)
        self._seen = list(cluster.findings)
        return cluster

    async def associations(self, user: str, max_age: float) -> list[associations.Association]:
        """Those last seen, while slurmdbd does not answer."""
        asked_at, found = self._associations.get(user, (float("-inf"), []))
        if time.monotonic() - asked_at >= max_age:
            settings, fields = await self._settings(), ",".join(associations.FIELDS)
            query = ("associations", f"user={user}", f"cluster={settings.get('ClusterName', '')}")
            for names in (f"{fields},{associations.LINEAGE}", fields):
                if (text := await self._show(*query, f"format={names}")) is not None:
                    found = associations.parse(text)
                    break
            self._associations[user] = (time.monotonic(), found)
        return found

    async def default_account(self, user: str) -> str:
        cluster = f"cluster={(await self._settings()).get('ClusterName', '')}"
        text = await self._show("user", f"name={user}", cluster, "format=DefaultAccount")
        return (text or "").strip()

    async def _show(self, *words: str) -> str | None:
        if "slurmdbd" in (await self._settings()).get("AccountingStorageType", ""):
            with contextlib.suppress(Outage):
                argv = ("sacctmgr", "--noheader", "--parsable2", "show", *words)
                result = await processes.run(*argv, timeout=10)
                return None if result.code else result.output
        return None


def _group_name(gid: int) -> str:
    with contextlib.suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
