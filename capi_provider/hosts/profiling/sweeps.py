"""Measures the network between the Hosts of each site."""

import asyncio
import collections
import concurrent.futures
import contextlib
import secrets
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

from capi_provider.hosts.profiling import records, sessions
from profiler import labels, links, rounds, topology, values
from sluice.core import clock, names
from sluice.core.control.runtime import Runtime
from sluice.core.remote.logins import SshError
from sluice.core.remote.ssh import Target
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key

MAX_HOSTS = 256
_SWEEP_SECONDS = 86400
# Hosts come in batches, and one sweep should serve a whole batch.
_QUIET_SECONDS = 60
_SESSION_SECONDS = 7200
_MAX_READING = 1e9
_MARK = "swept"


class Sweep:
    """One tournament. It blocks, and holds one SSH session to each host throughout."""

    def __init__(self, targets: Mapping[str, Target], addresses: Mapping[str, str]) -> None:
        self.results: dict[topology.Pair, Json] = {}
        self.troubles: dict[str, str] = {}
        self._targets, self._addresses = targets, addresses
        self._sessions: dict[str, sessions.Session] = {}
        self._token = secrets.token_hex(links.TOKEN_BYTES)

    def run(self) -> None:
        with (
            contextlib.ExitStack() as stack,
            concurrent.futures.ThreadPoolExecutor(MAX_HOSTS // 2, "sweep") as threads,
        ):
            list(threads.map(lambda name: self._open(name, stack), self._targets))
            for pairs in topology.tournament(sorted(self._sessions)):
                list(threads.map(self._measure, pairs))

    def _open(self, name: str, stack: contextlib.ExitStack) -> None:
        try:
            connecting = sessions.connect(self._targets[name], seconds=_SESSION_SECONDS)
            session = stack.enter_context(connecting)
            if error := session.ask(self._request("listen", name)).get("error"):
                self.troubles[name] = f"it cannot listen on port {links.PORT}: {error}"
            else:
                self._sessions[name] = session
        except SshError as error:
            self.troubles[name] = str(error)

    def _measure(self, pair: topology.Pair) -> None:
        if not self._sessions.keys() >= set(pair):
            return
        try:
            reply = self._sessions[pair[0]].ask(self._request("measure", pair[1]))
        except SshError as error:
            del self._sessions[pair[0]]
            self.troubles[pair[0]] = str(error)
            return
        if "error" in reply:
            trouble = f"{pair[0]} cannot reach port {links.PORT} of {pair[1]}: {reply['error']}"
            self.troubles |= dict.fromkeys(pair, trouble)
        elif _is_measurement(reply):
            self.results[pair] = reply
        else:
            self.troubles[pair[0]] = "its answer is no measurement"

    def _request(self, action: str, host: str) -> Json:
        return {"action": action, "address": self._addresses[host], "token": self._token}

    def findings(self, name: str, group: str | None) -> values.Values:
        own = [result for pair, result in self.results.items() if name in pair]
        if not own or group is None:
            reason = self.troubles.get(name, "no other Host of its site could be measured")
            return dict.fromkeys(values.SECTIONS["Network"], values.unknown(reason))
        found = {
            "networkGroup": values.estimated(group, "the Hosts that are nearest by round trip"),
            "bandwidth": values.unknown("it, or every other Host, was running work"),
        }
        for field, method in (("latency", "TCP round trip"), ("bandwidth", "one TCP stream")):
            if samples := [float(result[field]) for result in own if field in result]:
                note = f"{method}; the median over {len(samples)} other Hosts"
                found[field] = values.measured(statistics.median(samples), note)
        return found


class Sweeper:
    def __init__(self, runtime: Runtime, key_store: records.Records) -> None:
        self._runtime = runtime
        self._records = key_store
        self._hosts = runtime.store(Host.KIND)
        queue = runtime.queue("Network", self._reconcile, concurrency=1)
        runtime.watch(Host.KIND, queue, lambda body: [Key.of(body).sibling("")], _what_matters)

    async def _reconcile(self, pool: Key) -> float | None:
        bodies = self._hosts.all(pool.namespace)
        asking = {Key.of(b) for b in bodies if records.request_of(b) == names.PROFILE_NETWORK}
        hosts = [
            host for host in self._hosts.models(Host, pool.namespace) if self._takes_part(host)
        ]
        waits = []
        for batch in _batches(hosts):
            wait = _due(batch) - time.time()
            if wait <= 0 or asking & {host.key for host in batch}:
                await self._sweep(batch)
            waits.append(max(wait, _QUIET_SECONDS))
        for key in asking:
            await self._records.acknowledge(key, names.PROFILE_NETWORK)
        return min(waits, default=None)

    def _takes_part(self, host: Host) -> bool:
        known = host.status.profile is not None and host.status.facts is not None
        ours = self._runtime.scope.covers(host) and host.is_profiled
        return known and ours and records.is_reachable(host)

    async def _sweep(self, hosts: Sequence[Host]) -> None:
        targets, addresses, before = {}, {}, {}
        for host in hosts:
            assert host.status.facts and host.status.profile
            addresses[host.key.name] = host.status.facts.addresses[0]
            if group := host.status.profile.text("networkGroup"):
                before[host.key.name] = group
            with contextlib.suppress(SshError):
                targets[host.key.name] = await Target.of(self._runtime.api, host)
        sweep = Sweep(targets if len(targets) > 1 else {}, addresses)
        await asyncio.to_thread(sweep.run)
        latencies = {pair: result["latency"] for pair, result in sweep.results.items()}
        groups = topology.named(topology.groups(latencies), before)
        for host in hosts:
            name = host.key.name
            async with self._records.editing(host) as profile:
                rounds.update(profile, sweep.findings(name, groups.get(name)), time.time())
                profile["history"].setdefault("marks", {})[_MARK] = clock.now()
                profile["labels"] = labels.words(profile)


def _is_measurement(reply: Json) -> bool:
    """One host's nonsense must not fail the sweep of all the others, again and again."""
    numbers = reply.get("latency"), reply.get("bandwidth", 0)
    return all(isinstance(item, int | float) and 0 <= item < _MAX_READING for item in numbers)


def _batches(hosts: Sequence[Host]) -> Iterator[list[Host]]:
    sites = collections.defaultdict(list)
    for host in sorted(hosts, key=lambda host: host.key):
        sites[host.spec.site].append(host)
    for members in sites.values():
        count = -(-len(members) // MAX_HOSTS)
        size = -(-len(members) // count)
        yield from (members[start : start + size] for start in range(0, len(members), size))


def _due(hosts: Sequence[Host]) -> float:
    marks = [host.status.profile.history.marks.get(_MARK) for host in hosts if host.status.profile]
    if all(marks):
        return clock.parse_time(min(map(str, marks))) + _SWEEP_SECONDS
    newest = max(host.metadata.creation_timestamp for host in hosts)
    return clock.parse_time(newest) + _QUIET_SECONDS


def _what_matters(body: Json) -> list[object]:
    asked = records.request_of(body) == names.PROFILE_NETWORK
    return [asked, bool(records.profile_of(body)), body.get("status", {}).get("phase")]
