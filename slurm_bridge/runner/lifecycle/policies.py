"""The kubelet's rules for restarts and deadlines."""

from __future__ import annotations

from slurm_bridge.runner import formats

TIME_LIMIT = (
    formats.TIME_LIMIT,
    "The pod was stopped a grace period before its Slurm job reached its time limit.",
)
DEADLINE_EXCEEDED = (
    "DeadlineExceeded",
    "Pod was active on the node longer than the specified deadline",
)
_FIRST_DELAY = 10
_LONGEST_DELAY = 300
_HEALTHY_SECONDS = 600


def should_restart(pod_policy: str, role: str, *, failed: bool) -> bool:
    if role in ("sidecar", "ephemeral"):
        return role == "sidecar"
    return pod_policy != "Never" if failed else (pod_policy, role) == ("Always", "main")


class BackOff:
    """None at first, then 10 s doubling to 5 minutes, and forgotten after 10 good ones."""

    def __init__(self) -> None:
        self._next = 0

    def after(self, seconds_run: float = 0) -> int:
        delay = 0 if seconds_run > _HEALTHY_SECONDS else self._next
        self._next = min(delay * 2 or _FIRST_DELAY, _LONGEST_DELAY)
        return delay
