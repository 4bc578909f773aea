"""The metrics of Hosts and their moves."""

import collections

from sluice.core import metrics
from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host, HostPhase, MovePhase
from sluice.core.resources.kinds import Json


class Census:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._scope = runtime.store(Host.KIND), runtime.scope
        self._ended = {
            phase.value: metrics.MOVES_ENDED.labels(phase) for phase in MovePhase if phase.final
        }
        self._store.subscribe(self._changed)
        metrics.HOSTS.follow(self._phases)
        metrics.UNREADY_HOSTS.follow(self._unready)
        metrics.MOVES.follow(self._moves)

    def _statuses(self) -> list[Json]:
        ours = (body for body in self._store.all() if self._covers(body))
        return [body.get("status", {}) for body in ours]

    def _covers(self, body: Json) -> bool:
        return self._scope.covers_labels(body["metadata"].get("labels", {}))

    def _phases(self) -> metrics.Readings:
        counts = collections.Counter(status.get("phase") for status in self._statuses())
        return {(phase,): counts[phase] for phase in HostPhase}

    def _unready(self) -> metrics.Readings:
        return collections.Counter(
            (condition.get("reason", ""),)
            for status in self._statuses()
            for condition in status.get("conditions", [])
            if (condition["type"], condition["status"]) == ("Ready", "False")
        )

    def _moves(self) -> metrics.Readings:
        counts = collections.Counter(s.get("move", {}).get("phase") for s in self._statuses())
        return {(phase,): counts[phase] for phase in MovePhase if not phase.final}

    def _changed(self, old: Json | None, new: Json | None) -> None:
        if old is None or new is None or _move(old) == _move(new) or not self._covers(new):
            return
        if counter := self._ended.get(_move(new)[1]):
            counter.inc()


def _move(host: Json) -> tuple[str, str]:
    move = host.get("status", {}).get("move", {})
    return move.get("id", ""), move.get("phase", "")
