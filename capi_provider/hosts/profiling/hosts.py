"""Profiles each Host when it is registered, and then in rounds."""

import asyncio
import contextlib
import dataclasses
import logging
import pathlib
import random
import time

from capi_provider.hosts.profiling import flavors, records, sessions
from capi_provider.hosts.profiling.incidents import Incidents
from profiler import rounds, surveys
from sluice.agent import facts
from sluice.core import clock, names
from sluice.core.control.runtime import Runtime
from sluice.core.remote.logins import SshError
from sluice.core.remote.ssh import Target
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host, Profiling
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json, Key

# Enough to bring the BLAS over a slow link.
_SURVEY_SECONDS = 900
_SOONEST_SECONDS = 30
# When more than this part of a pool looks ill, the fault is more likely in the measuring.
_MOST_DRAINED = 0.25
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Settings:
    round_seconds: float
    benchmark_seconds: float
    parallel_benchmarks: int
    cve_feed: pathlib.Path | None


@dataclasses.dataclass(frozen=True)
class _Plan:
    uid: str
    wishes: Profiling | None
    due: float


class Profiler:
    def __init__(self, runtime: Runtime, key_store: records.Records, settings: Settings) -> None:
        self._runtime = runtime
        self._records = key_store
        self._settings = settings
        self._hosts = runtime.store(Host.KIND)
        self._machines = runtime.store(SluiceMachine.KIND)
        self._incidents = Incidents(runtime)
        self._plans: dict[Key, _Plan] = {}
        self._drained: set[Key] = set()
        self._benchmarks = asyncio.Semaphore(settings.parallel_benchmarks)
        self._workers = Workers(32)
        queue = runtime.queue("Profile", self._reconcile, concurrency=256)
        runtime.watch(Host.KIND, queue, lambda body: [Key.of(body)], _what_matters)

    async def _reconcile(self, key: Key) -> float | None:
        body = self._hosts.get(key)
        if body is None:
            self._plans.pop(key, None)
            self._drained.discard(key)
            self._incidents.forget(key)
            self._records.forget(key)
            return None
        host, request = Host.model_validate(body), records.request_of(body)
        if not self._runtime.scope.covers(host) or host.status.is_true("Paused"):
            return None
        if not host.is_profiled:
            self._plans.pop(key, None)
            self._drained.discard(key)
            async with self._records.editing(host) as profile:
                profile.clear()
                profile.update(flavors.profile(host))
            return None
        if not records.is_reachable(host):
            return None
        request = None if request == names.PROFILE_NETWORK else request
        wait = self._plan_of(host).due - time.monotonic()
        if wait > 0 and request is None:
            return wait
        wait = await self._round(host, request)
        self._plans[key] = _Plan(host.metadata.uid, host.spec.profiling, time.monotonic() + wait)
        if request is not None:
            await self._records.acknowledge(key, request)
        return wait

    def _plan_of(self, host: Host) -> _Plan:
        """A new manager spreads its first rounds out, rather than log in everywhere at once."""
        pause = self._settings.round_seconds * random.uniform(0.5, 1) if host.status.profile else 0
        first = _Plan(host.metadata.uid, host.spec.profiling, time.monotonic() + pause)
        plan = self._plans.setdefault(host.key, first)
        current = (plan.uid, plan.wishes) == (first.uid, first.wishes)
        return plan if current else dataclasses.replace(plan, due=0)

    async def _round(self, host: Host, request: str | None) -> float:
        """Return the seconds until the next."""
        settings, known = self._settings, host.status.profile
        last = rounds.resume(known.to_json() if known else None)
        pool = self._records.pool(host)
        due = rounds.is_benchmark_due(last, pool, time.time(), settings.benchmark_seconds)
        # The first round is quick, so that a new Host can be chosen by its hardware at once.
        wanted = request is not None or (due and known is not None)
        try:
            async with self._benchmarks if wanted else contextlib.nullcontext():
                postponed = wanted and not self._is_settled(host.key)
                survey = await self._survey(host, benchmark=wanted and not postponed)
            survey = (surveys.skipped("is changing hands") if postponed else {}) | survey
            last = await self._record(host, survey, afresh=request == names.PROFILE_AFRESH)
        except SshError as error:
            await self._fail(host, str(error))
        except (LookupError, TypeError, ValueError, AttributeError):
            log.exception("Host %s: cannot use its answer", host.key)
            await self._fail(host, "The host's answer cannot be used. The manager's log says why.")
        if known is None and not wanted and records.profile_of(self._hosts.get(host.key) or {}):
            return 0
        pause = settings.round_seconds * random.uniform(0.95, 1.05)
        if rounds.last_benchmark(last):
            return pause
        # Ever more slowly, as it may never be idle.
        age = time.time() - clock.parse_time(host.metadata.creation_timestamp)
        return min(max(age, _SOONEST_SECONDS), pause)

    async def _fail(self, host: Host, cause: str) -> None:
        # A round may be cut short by a shutdown.
        latest = self._hosts.parse(Host, host.key)
        if latest and latest.down:
            return
        async with self._records.editing(host) as profile:
            profile["failure"] = cause

    def _is_settled(self, key: Key) -> bool:
        """Whether no bootstrap or cleaning is to come. The host itself checks again, throughout."""
        spec = (self._hosts.get(key) or {}).get("spec", {})
        claim = spec.get("claim")
        machine = self._machines.get(key.sibling(claim["machine"])) if claim else None
        serving = machine and "providerID" in machine["spec"] and not claim.get("released")
        return bool(spec and "move" not in spec and (not claim or serving))

    async def _survey(self, host: Host, *, benchmark: bool) -> Json:
        target = await Target.of(self._runtime.api, host)
        fits = host.status.facts and host.status.facts.architecture == facts.architecture()

        def take() -> Json:
            cargo = list(filter(None, [sessions.library()])) if benchmark and fits else []
            request = {
                "action": "survey",
                "benchmark": "idle" if benchmark else "never",
                "blas": [item.name for item in cargo],
                "packages": self._settings.cve_feed is not None,
            }
            with sessions.connect(target, *cargo, seconds=_SURVEY_SECONDS) as session:
                reply = session.ask(request)
            if "survey" not in reply:
                raise SshError("ProfilerFailed", f"The profiler failed: {reply.get('error')}.")
            survey: Json = reply["survey"]
            return survey

        return await self._workers.run(take)

    async def _record(self, host: Host, survey: Json, *, afresh: bool) -> Json:
        wishes, key = host.spec.profiling or Profiling(), host.key
        switched_off = host.status.power.planned_boots if host.status.power else []
        async with self._records.editing(host) as profile:
            context = rounds.Context(
                now=time.time(),
                price=flavors.price(host),
                cve_feed=self._settings.cve_feed,
                pool=self._records.pool(host),
                node_failures=int(key in self._incidents.failed),
                planned_boots=[*self._incidents.planned_boots.get(key, ()), *switched_off],
            )
            self._incidents.forget(key)
            if afresh:
                rounds.forget(profile)
            # Reading a new feed takes most of a second.
            found = await asyncio.to_thread(rounds.advance, profile, survey, context)
            drained = self._drains(host, bool(found["anomalies"]) and wishes.on_anomaly == "Drain")
            profile.clear()
            profile.update(found, drained=drained or None)
        return found

    def _drains(self, host: Host, wanted: bool) -> bool:
        """The set has decisions that may not have reached the cache yet."""
        bodies = self._hosts.all(host.key.namespace)
        recorded = {Key.of(body) for body in bodies if records.profile_of(body).get("drained")}
        taken = recorded | {key for key in self._drained if key.namespace == host.key.namespace}
        room = host.key in taken or len(taken) < max(1, int(_MOST_DRAINED * len(bodies)))
        (self._drained.add if wanted and room else self._drained.discard)(host.key)
        return wanted and room


def _what_matters(body: Json) -> list[object]:
    status = body.get("status", {})
    conditions = [(item["type"], item["status"]) for item in status.get("conditions", [])]
    versions = [body["metadata"][field] for field in ("uid", "generation")]
    return [*versions, records.request_of(body), conditions, "profile" in status]
