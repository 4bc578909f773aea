"""Notes what a host cannot see for itself: that it failed, or that Sluice meant it to reboot."""

from capi_provider.claimed_hosts import ClaimedHosts
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key


class Incidents:
    """Held in memory until the Host's next round puts them into its history."""

    def __init__(self, runtime: Runtime) -> None:
        self.failed: set[Key] = set()
        self.planned_boots: dict[Key, list[str]] = {}
        self._claimed_hosts = ClaimedHosts(runtime)
        runtime.store(Host.KIND).subscribe(self._host_changed)
        runtime.store(kinds.MACHINE).subscribe(self._machine_changed)

    def forget(self, key: Key) -> None:
        self.failed.discard(key)
        self.planned_boots.pop(key, None)

    def _host_changed(self, old: Json | None, new: Json | None) -> None:
        boot = new["spec"].get("claim", {}).get("resetFrom") if new else None
        if new and boot and boot not in self.planned_boots.setdefault(Key.of(new), []):
            self.planned_boots[Key.of(new)].append(boot)
        was_ready = old and bodies.is_true(old, "Ready")
        if new and was_ready and bodies.condition(new, "Ready").get("reason") == "Unreachable":
            self.failed.add(Key.of(new))

    def _machine_changed(self, old: Json | None, new: Json | None) -> None:
        """Unknown does not count: it is what every Node is while its kubelet cannot report."""
        if not old or not new or "deletionTimestamp" in new["metadata"]:
            return
        states = [bodies.condition(body, "NodeReady").get("status") for body in (old, new)]
        if states == ["True", "False"] and (host := self._claimed_hosts.host_of(new)):
            self.failed.add(Key.of(host))
