"""Holds back the pods of workloads that cannot run, since a pod that fails is only made again.

Nothing here is stored. After a restart, each such pod is simply tried once more.
"""

import time
from collections.abc import Callable

from sluice.core.control.reconciling import intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key
from vkubelet.pods import container_statuses, owners, statuses
from vkubelet.pods.memories import Memories, Pause
from vkubelet.pods.outcomes import Done, Outcome, Wait

_FIRST_SECONDS, _LONGEST_SECONDS = 10.0, 900.0


class Refusals:
    def __init__(self, runtime: Runtime, memories: Memories, wake: Callable[[Key], None]) -> None:
        self._memories, self._wake = memories, wake
        # By the uid of a controller whose pods' jobs end before they start, with the last cause.
        self._false_starts: dict[str, tuple[Pause, str]] = {}
        runtime.store(kinds.POD).subscribe(self._pod_changed)
        runtime.store(SlurmBridge.KIND).subscribe(self._bridge_changed)

    def note(self, pod: Json) -> float:
        """Return the seconds until a pod that has just been refused is tried again."""
        memory = self._memories.of(pod)
        memory.pause = _pause_after(memory.pause)
        return memory.pause.seconds

    def obstacle(self, pod: Json) -> Outcome | None:
        """None if the pod may be submitted now."""
        if (pause := self._memories.of(pod).pause) and (left := pause.left) > 0:
            return Done(retry=left)
        controller = owners.controller_of(pod)
        pause, cause = self._false_starts.get(controller["uid"] if controller else "", (None, ""))
        if pause and (left := pause.left) > 0:
            message = f"It waits, as earlier pods of its owner failed without starting. {cause}"
            return Wait("BackOff", message, retry=left)
        return None

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old is None or new is None:
            return
        memory = self._memories.by_uid.get(old["metadata"]["uid"])
        if memory and memory.pause and (intent(old) != intent(new) or statuses.was_submitted(new)):
            memory.pause = None
        if old["status"]["phase"] != "Failed" and _is_false_start(new):
            self._note_false_start(new)

    def _note_false_start(self, pod: Json) -> None:
        if (controller := owners.controller_of(pod)) is None:
            return
        known = self._false_starts = {
            uid: item
            for uid, item in self._false_starts.items()
            if item[0].left > -_LONGEST_SECONDS
        }
        last, _ = known.get(controller["uid"], (None, ""))
        # One may be chance, and replicas that fail together count as one.
        if last is None or last.left <= 0:
            pause = _pause_after(last) if last else Pause(0, time.monotonic())
            status = pod["status"]
            known[controller["uid"]] = pause, f"{status.get('reason')}: {status.get('message')}"

    def _bridge_changed(self, old: Json | None, new: Json | None) -> None:
        if new and (old is None or old["spec"].get("pods") != new["spec"].get("pods")):
            for memory in self._memories.by_uid.values():
                if memory.pause:
                    memory.pause = None
                    self._wake(memory.key)


def _pause_after(last: Pause | None) -> Pause:
    seconds = min(max(2 * last.seconds if last else 0, _FIRST_SECONDS), _LONGEST_SECONDS)
    return Pause(seconds, time.monotonic() + seconds)


def has_run(pod: Json) -> bool:
    return any("containerID" in item for item in container_statuses.declared(pod["status"]))


def _is_false_start(pod: Json) -> bool:
    """A Job backs off by itself. The controllers of pods that always restart do not."""
    failed = pod["status"]["phase"] == "Failed" and "deletionTimestamp" not in pod["metadata"]
    endless = pod["spec"]["restartPolicy"] == "Always"
    return failed and endless and statuses.was_submitted(pod) and not has_run(pod)
