"""The steps of `sluice attach`: log in, look around, write the SlurmBridge, and run a pod."""

import asyncio
import contextlib
import dataclasses
import functools
import getpass
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable

from sluice.cli.attaching import guests, talk, trials
from sluice.cli.attaching.sessions import Session, Shells
from sluice.core import names
from sluice.core.control import tasks
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.credentials import Credentials
from sluice.core.remote import logins
from sluice.core.resources import kinds
from sluice.core.resources.bridges import Backend, SlurmBridge
from sluice.core.resources.kinds import Json, Key
from vkubelet.attaching import carrying, keys, people, programs, registering, sites, tunnels
from vkubelet.attaching.destinations import Destination
from vkubelet.attaching.registering import merged

_REMOVE_UNUSED = """for b in ~/.sluice/bundles/*; do
  grep -qs "${b##*/}" ~/.sluice/bridges/*/bundle || rm -rf "$b"
done; rmdir ~/.sluice/bundles ~/.sluice/bridges ~/.sluice 2>/dev/null"""


@dataclasses.dataclass(frozen=True)
class Wish:
    destination: Destination
    in_lab: bool
    # The words that the next login needs too.
    again: list[str]
    foreground: bool | None
    namespace: str
    name: str | None
    # The namespaces whose pods may use the account.
    users: list[str]
    # The fields that flags have given.
    spec: Json
    image: str | None
    wait: int
    only_check: bool


async def attach(wish: Wish, credentials: Credentials | None) -> None:
    if credentials is None:
        async with _log_in(wish, await _working_keys(wish, None, guest=False)) as shells:
            await _look_around(wish, shells, None)
        talk.mark("note", "With no kubeconfig, only the login node is checked. No pod has run.")
        return
    async with Client(credentials) as api:
        guest = not await guests.is_installed(api)
        login, cluster = wish.destination.login, wish.spec.get("ssh", {}).get("cluster")
        old = await registering.find(api, wish.namespace, wish.name, login, cluster)
        hops = await _working_keys(wish, old, guest=guest)
        async with _log_in(wish, hops) as shells:
            site, spec = await _look_around(wish, shells, old)
            visit = _Visit(wish, api, shells, site, guest)
            if not wish.only_check:
                await visit.attach(old, spec, hops)
            elif wish.wait:
                await visit.check(merged(old["spec"], spec) if old else spec)
            else:
                talk.mark("note", "Only the login node is checked. No pod has run.")


async def _working_keys(wish: Wish, old: Json | None, *, guest: bool) -> list[keys.Hop]:
    """There are none if the person is to log in. A SlurmBridge keeps its way unless told."""
    before = old["spec"].get("ssh", {}) if old else {}
    if guest and wish.foreground is False:
        raise SluiceError(
            "--unattended needs the virtual kubelet in the cluster. Install it first."
        )
    if guest or (wish.foreground is not False and (wish.foreground or "person" in before)):
        return []
    insists = wish.foreground is False or "hops" in before
    try:
        hops = wish.destination.hops(with_certificates=insists)
        found = await keys.try_out(registering.with_pins(hops, old), in_lab=wish.in_lab)
    except logins.SshError as error:
        cause = str(error).rstrip(".")
        if error.reason == "PersonNeeded" and insists:
            raise SluiceError(f"{cause}. Pass --identity, or log in with --foreground.") from None
        if insists or error.reason == "HostKeyChanged":
            raise SluiceError(f"{cause}.") from None
        talk.mark("note", f"{cause.partition('. ')[0]}. So your own ssh logs in.")
        return []
    for hop, used in zip(hops, found, strict=True):
        if keys.is_pinned(hop.place):
            talk.mark("ok", f"known_hosts vouches for {hop.place.address}.")
        elif key := used.place.host_key:
            offer = f"{hop.place.address} has the host key {logins.fingerprint(key)}"
            talk.mark("note", f"{offer}, which is not in known_hosts. Check it.")
    return found


@contextlib.asynccontextmanager
async def _log_in(wish: Wish, hops: list[keys.Hop]) -> AsyncIterator[Shells]:
    if hops:
        yield functools.partial(keys.shell, hops, in_lab=wish.in_lab)
        return
    async with people.log_in(wish.destination, in_lab=wish.in_lab) as connection:
        yield connection.shell


async def _look_around(wish: Wish, shells: Shells, old: Json | None) -> tuple[sites.Site, Json]:
    """Return the site, and the fields that the SlurmBridge is to get for it."""
    whole = merged(old["spec"] if old else {}, wish.spec)
    ssh, spool = whole.get("ssh", {}), whole.get("pods", {}).get("spoolDir", "")
    async with shells() as shell:
        site = await sites.visit(
            shell,
            python=ssh.get("python", ""),
            modules=ssh.get("modules", ()),
            cluster=ssh.get("cluster"),
            backend=Backend.model_validate(ssh["backend"]) if "backend" in ssh else None,
            spool_dir=spool,
            may_write=not wish.only_check,
        )
    findings = list(
        sites.findings(site, spool_at_home=not spool and bool(old or not site.roomier_spool))
    )
    for finding in findings:
        talk.mark(*finding)
    if any(finding.level == "lacking" for finding in findings):
        raise SluiceError("The site lacks what is marked above. Nothing was written.")
    pods = dict(wish.spec.get("pods", {}))
    if wish.users:
        pods["accounts"] = dict.fromkeys(wish.users, site.facts["account"])
    found = {"python": site.facts["python"], "requestsPerMinute": site.requests_per_minute}
    return site, {"ssh": wish.spec.get("ssh", {}) | found, "pods": pods}


@dataclasses.dataclass(frozen=True)
class _Visit:
    wish: Wish
    api: Client
    shells: Shells
    site: sites.Site
    # Whether the virtual kubelet runs in this process.
    guest: bool

    async def attach(self, old: Json | None, spec: Json, hops: list[keys.Hop]) -> None:
        plain = re.sub("[^a-z0-9]+", "-", self.site.settings.get("ClusterName", "").lower())
        name = self.wish.name or plain[:50].strip("-") or "slurm"
        key = Key.of(old) if old else Key(self.wish.namespace, name)
        named_late = None if old else await self.api.find(SlurmBridge.KIND, key)
        if old := old or named_late:
            registering.require_same_site(old, self.site, self.wish.destination.login, hops)
        if named_late:
            # Only the site could give its name, so the login knew neither its way nor its pins.
            hops = await _working_keys(self.wish, named_late, guest=self.guest)
        await self._install(upgrade=True)
        spec = spec if old else await self._with_defaults(spec)
        spec["ssh"]["identity"] = self.site.identity
        if hops:
            spec["ssh"] |= registering.by_keys(key, hops)
            body = await registering.register(self.api, key, old, {"spec": spec}, hops)
            talk.say(f"\nWrote SlurmBridge {key}. The private key is in Secret {key.name}-ssh.")
            await self._try_out(body, None)
            _say_how_to_use(body)
            return
        session, body = await self._register_person(key, old, spec)
        talk.say(f"\nWrote SlurmBridge {key}. It has no key, and uses this login while it lasts.")
        again = f"Jobs go on. To follow them again, run: {body['spec']['ssh']['person']['command']}"
        try:
            async with _holding(session) as ended:
                await tasks.first_of(ended(), self._stay(body, session, returning=bool(old)))
        except people.Lapsed as error:
            raise SluiceError(f"{error}. {again}") from None
        finally:
            with contextlib.suppress(ApiError):
                await session.leave_word()
        talk.say(again if session.stop.is_set() else f"SlurmBridge {key} has been deleted.")

    async def check(self, spec: Json) -> None:
        """By a SlurmBridge and a spool of its own, so that all of it can be removed."""
        key = Key(self.wish.namespace, names.CHECK_PREFIX + secrets.token_hex(3))
        spec = await self._with_defaults(
            merged(spec, dict.fromkeys(["endpoints", "tlsSecretRef", "mirror", "machines"]))
        )
        pods = spec["pods"]
        pods["accounts"] = {key.namespace: self.site.facts["account"]}
        pods["spoolDir"] = self.site.trial_spool(pods.get("spoolDir"), key.name)
        async with contextlib.AsyncExitStack() as undo:
            for kind, part in await self._install(upgrade=False):
                undo.push_async_callback(self._uninstall, kind, part)
            undo.push_async_callback(self._sweep, key, pods["spoolDir"])
            session, body = await self._register_person(key, None, spec)
            ended = await undo.enter_async_context(_holding(session))
            undo.push_async_callback(self._remove, body)
            await tasks.first_of(ended(), self._try_out(body, session))
            if session.stop.is_set():
                raise SluiceError("The check was interrupted.")

    async def _install(self, *, upgrade: bool) -> list[tuple[kinds.Kind, Key]]:
        if not self.guest:
            return []
        talk.say("\nThe cluster has no virtual kubelet, so one runs in this command.")
        added = await guests.install(self.api, upgrade=upgrade)
        for kind, key in added:
            talk.say(f"Installed the {kind.name} {key}{'' if upgrade else ' for the check'}.")
        return added

    async def _with_defaults(self, spec: Json) -> Json:
        facts = self.site.facts
        pods: Json = (
            {}
            if "accounts" in spec["pods"]
            else {"accounts": {self.wish.namespace: facts["account"]}}
        )
        if "spoolDir" not in spec["pods"] and (spool := self.site.roomier_spool):
            talk.mark("note", f"The home folder is small, so logs and images go to {spool}.")
            # Scratch is purged.
            pods |= {"spoolDir": spool, "volumeDir": f"{facts['home']}/.sluice-volumes"}
        # Or pods that run on another cluster today would begin to land on this one.
        company = await registering.has_company(self.api)
        return spec | {"pods": pods | spec["pods"], "onlyWhenSelected": company or None}

    async def _register_person(
        self, key: Key, old: Json | None, spec: Json
    ) -> tuple[Session, Json]:
        words = ["sluice", "attach", *self.wish.again, "--name", key.name, "-n", key.namespace]
        person = {
            "name": await _who(self.api),
            "login": self.wish.destination.login,
            "command": shlex.join([*words, "--foreground", "--wait", "0"]),
        }
        spec["ssh"] |= {"person": person, "hops": None, "keySecretRef": None}
        session = Session(self.api, key, self.shells, guest=self.guest)
        labels = guests.labels(key, old, guest=self.guest)
        changes = {"metadata": {"annotations": session.annotations, "labels": labels}, "spec": spec}
        return session, await registering.register(self.api, key, old, changes, [])

    async def _stay(self, body: Json, session: Session, *, returning: bool) -> None:
        try:
            await self._try_out(body, session)
        except SluiceError as error:
            # A login is dear, and neither a full queue nor a short outage is the site's fault.
            if not isinstance(error, trials.StillQueued) and (self.wish.wait or not returning):
                raise
            talk.mark("note", str(error))
        _say_how_to_use(body)
        talk.say("\nLeave this running. Ctrl-C ends the login, and no job.")
        await asyncio.Event().wait()

    async def _try_out(self, body: Json, session: Session | None) -> None:
        bridge = SlurmBridge.model_validate(body)
        if bridge.deleting:
            talk.mark("note", "It is being deleted, which can now go on.")
            return
        status = await registering.await_connection(self.api, bridge.key)
        detail = f" ({status.backend_detail})" if status.backend_detail else ""
        talk.say(f"Connected. Its back end is {status.backend}{detail}.")
        if self.wish.wait:
            link = session.own.links.get(bridge.key) if session and session.own else None
            pod = trials.pod_for(bridge, self.wish.image, self.wish.wait)
            try:
                await trials.run(self.api, pod, self.wish.wait, link)
            finally:
                now = await self.api.find(SlurmBridge.KIND, bridge.key) or {}
                for finding in now.get("status", {}).get("findings", ()):
                    talk.mark("note", finding)

    async def _remove(self, body: Json) -> None:
        key = Key.of(body)
        nodes = await carrying.nodes_of(self.api, key)
        await self.api.delete(SlurmBridge.KIND, key)
        if not await trials.until_gone(self.api, SlurmBridge.KIND, key):
            talk.mark(
                "note", "The site does not answer, so the check's job may be left to run out."
            )
            await self.api.patch(SlurmBridge.KIND, key, {"metadata": {"finalizers": None}})
        await trials.remove_events(self.api, body)
        for node in nodes if self.guest else ():
            await self.api.delete(kinds.LEASE, Key("kube-node-lease", node.name))

    async def _uninstall(self, kind: kinds.Kind, key: Key) -> None:
        # Somebody else may have attached meanwhile.
        if not await registering.has_company(self.api):
            await self.api.delete(kind, key)

    async def _sweep(self, key: Key, spool: str) -> None:
        folders = f"{shlex.quote(spool)} ~/.sluice/bridges/{tunnels.folder_of(key, '')}*"
        line = f"chmod -Rf u+rwX {folders}; rm -rf {folders}; {_REMOVE_UNUSED}"
        async with self.shells() as shell:
            await programs.run(shell, line)


@contextlib.asynccontextmanager
async def _holding(session: Session) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Yields what waits for a signal, or for the session's end. The session outlasts a signal."""
    holding = asyncio.create_task(session.hold())
    try:
        yield lambda: tasks.first_of(asyncio.shield(holding), session.stop.wait())
    finally:
        holding.cancel()
        await asyncio.gather(holding, return_exceptions=True)


async def _who(api: Client) -> str:
    with contextlib.suppress(ApiError):
        return str((await api.create(kinds.SELF_REVIEW, {}))["status"]["userInfo"]["username"])
    return getpass.getuser()


def _say_how_to_use(body: Json) -> None:
    talk.say(f"\nPods of {', '.join(body['spec']['pods']['accounts'])} run there with:\n")
    talk.say(f"  runtimeClassName: {names.RUNTIME_CLASS}")
    if body["spec"].get("onlyWhenSelected"):
        talk.say(f"  nodeSelector: {{{names.BRIDGE_LABEL}: {body['metadata']['name']}}}")
