"""Logs in to the listed machines, changing nothing, and judges which can become Hosts."""

import asyncio
import dataclasses
import enum
import logging
import re
from collections.abc import Callable, Sequence

from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from sluice.core.remote import ssh as checks
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Facts, Host
from sluice.registration import entries
from sluice.registration.entries import Entry
from sluice.registration.pools import Pool

_REMEDIES = {
    "Unreachable": "Check that it is on, and the address and port.",
    "AuthenticationFailed": "Add the public key to that user's authorized_keys, or pass --user.",
    "HostKeyChanged": "If the machine was reinstalled, correct the key that you know for it.",
    "SudoRefused": "Allow sudo without a password, or pass --user root.",
}
_MIN_PYTHON = (3, 9)

log = logging.getLogger(__name__)

Check = Callable[[checks.Target], checks.Findings]


class Verdict(enum.StrEnum):
    NEW = "New"
    REGISTERED = "Registered"
    UNFIT = "Unfit"


@dataclasses.dataclass(frozen=True)
class Finding:
    entry: Entry
    verdict: Verdict
    detail: str
    host_key: str = ""
    # Whether the admin knew the host key beforehand.
    vouched: bool = False
    facts: Facts | None = None


@dataclasses.dataclass(frozen=True)
class Trust:
    """The host keys that the admin knows."""

    known_hosts: str = ""
    host_key: str | None = None
    # Whether a machine with no known key is refused, rather than pinned at first contact.
    required: bool = False

    def keys_of(self, entry: Entry) -> Sequence[str]:
        if self.host_key:
            return [self.host_key]
        name = entry.address if entry.port == 22 else f"[{entry.address}]:{entry.port}"
        known = logins.known_keys(name, self.known_hosts) if self.known_hosts else []
        try:
            return [checks.parse_host_key(key) for key in known if not key.startswith("ssh-dss")]
        except logins.SshError:
            raise SluiceError("Its line in known_hosts is damaged. Correct or remove it.") from None

    def revokes(self, host_key: str) -> bool:
        revoked = re.findall(r"(?m)^[ \t]*@revoked[ \t].*", self.known_hosts)
        return any(host_key.split()[1] in line.split() for line in revoked)


async def survey(
    listed: Sequence[Entry],
    pool: Pool,
    private_key: str,
    trust: Trust,
    parallel: int,
    check: Check,
) -> list[Finding]:
    """In the order of the list. What is in the pool already is not contacted."""

    def visit(entry: Entry) -> Finding:
        if entry.objection:
            return Finding(entry, Verdict.UNFIT, entry.objection)
        if host := pool.at(entry.address, entry.port):
            return _registered(entry, host)
        try:
            found, vouched = _log_in(entry, private_key, trust, check)
            if trust.revokes(found.host_key):
                raise SluiceError("known_hosts has its host key as revoked. Give it a new one.")
            return _judge(entry, pool, found, vouched)
        except SluiceError as error:
            return Finding(entry, Verdict.UNFIT, str(error))

    distinct: dict[tuple[str, int], Entry] = {}
    for entry in listed:
        first = distinct.setdefault((entry.address, entry.port), entry)
        first.labels.update(entry.labels)
    workers = Workers(parallel)
    visits = [asyncio.create_task(workers.run(visit, entry)) for entry in distinct.values()]
    try:
        return _without_twins(await asyncio.gather(*visits))
    finally:
        for unfinished in visits:
            unfinished.cancel()


def _log_in(
    entry: Entry, private_key: str, trust: Trust, check: Check
) -> tuple[checks.Findings, bool]:
    known = list(trust.keys_of(entry))
    if trust.required and not known:
        raise SluiceError("Its host key is not in --known-hosts, so it was not contacted. Add it.")
    log.info("Logging in to %s port %d as %s", entry.address, entry.port, entry.user)
    # known_hosts may have a key of each type, and the machine need not offer them all.
    untried: list[str | None] = [*known] or [None]
    while True:
        target = checks.Target(entry.address, entry.port, entry.user, private_key, untried.pop(0))
        try:
            return check(target), bool(known)
        except logins.SshError as error:
            if error.reason != "HostKeyChanged" or not untried:
                # The check's own remedies speak of a Host's fields, and there is no Host yet.
                remedy = _REMEDIES.get(error.reason)
                cause = str(error).rpartition(". ")[0]
                raise SluiceError(f"{cause}. {remedy}" if remedy else str(error)) from None


def _judge(entry: Entry, pool: Pool, found: checks.Findings, vouched: bool) -> Finding:
    try:
        facts = Facts.model_validate(found.facts)
        python = tuple(map(int, facts.python.split(".")[:2]))
    except ValueError:
        raise SluiceError("Its answer makes no sense. Check that python3 works there.") from None
    if host := pool.at(facts.addresses[0], entry.port):
        return _registered(entry, host)
    if host := pool.called(facts.hostname):
        raise SluiceError(same_hostname(facts.hostname, f"Host {host.key.name}"))
    if python < _MIN_PYTHON:
        raise SluiceError(f"It has Python {facts.python}. Make python3 version 3.9 or later.")
    if not found.facts.get("systemd"):
        raise SluiceError("It does not run systemd. Install a distribution that does.")
    if facts.claim_id:
        raise SluiceError(
            f"It is under claim {facts.claim_id} of another pool or a deleted Host. To clean it, "
            "apply a Host for it by hand, and run `sluice host retry`."
        )
    if running := ", ".join(map(str, found.facts.get("schedulers") or ())):
        raise SluiceError(f"It serves a cluster ({running}). Take it out of that first.")
    named = dataclasses.replace(entry, name=entry.name or entries.host_name(facts.hostname))
    if host := pool.hosts.get(named.title):
        raise SluiceError(
            f"Host {named.title} exists, at {host.spec.address} port {host.spec.port}. Remove "
            "that, or use `sluice host add --name`."
        )
    detail = f"{facts.os}, {facts.architecture}, {facts.cpus} CPUs, {facts.memory_mib} MiB"
    return Finding(named, Verdict.NEW, detail, found.host_key, vouched, facts)


def same_hostname(hostname: str, other: str) -> str:
    return (
        f"It has the host name {hostname}, as {other} has. If it is another machine, give it a "
        "name of its own."
    )


def _registered(entry: Entry, host: Host) -> Finding:
    if host.deleting:
        return Finding(entry, Verdict.UNFIT, f"Host {host.key.name} is being deleted. Wait for it.")
    named = dataclasses.replace(entry, name=host.key.name)
    state = "on hold" if host.held else "and is left as it is"
    return Finding(named, Verdict.REGISTERED, f"It is in the pool, {state}.")


def _without_twins(findings: Sequence[Finding]) -> list[Finding]:
    """By host name, not by host key: the nodes of a cluster often boot one image with one key."""
    hostnames: dict[str, Entry] = {}
    titles: dict[str, Entry] = {}
    result = []
    for finding in findings:
        entry, objection = finding.entry, ""
        if facts := finding.facts:
            if twin := hostnames.get(facts.hostname.lower()):
                objection = same_hostname(facts.hostname, twin.address)
            elif twin := titles.get(entry.title):
                objection = f"{twin.address} takes that name. Use `sluice host add --name`."
            else:
                hostnames[facts.hostname.lower()] = titles[entry.title] = entry
        result.append(Finding(entry, Verdict.UNFIT, objection) if objection else finding)
    return result
