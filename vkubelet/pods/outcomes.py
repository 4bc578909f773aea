"""How a step with a pod, or with a group of pods, has ended."""

import dataclasses

from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol.client import BridgeError, Busy
from vkubelet.translation.inputs import Refusal

_OUTAGE_SECONDS = 2.0
_BUSY_SECONDS = 10.0


@dataclasses.dataclass(frozen=True)
class Done:
    """There is nothing more to show. Without `retry`, only a change brings the next look."""

    retry: float | None = None


@dataclasses.dataclass(frozen=True)
class Wait:
    """There is no job yet, for a reason that the pod shows."""

    reason: str
    message: str
    retry: float | None = None


@dataclasses.dataclass(frozen=True)
class Refuse:
    """The pod cannot run until a person has changed something."""

    reason: str
    message: str


Outcome = Done | Wait | Refuse
# What links, policies and the translation raise.
ERRORS = (Waiting, Refusal, BridgeError)


def of_error(error: Waiting | Refusal | BridgeError, bridge: Key) -> Outcome:
    if isinstance(error, Problem | Refusal):
        return Refuse(error.reason, str(error))
    if isinstance(error, BridgeError):
        message = f"{error}. Sluice keeps trying; see SlurmBridge {bridge}."
        return Wait("SlurmUnreachable", message, _OUTAGE_SECONDS)
    return Wait(error.reason, error.message, error.retry) if error.message else Done(error.retry)


def of_rejection(error: BridgeError, refused_reason: str) -> Wait | Refuse:
    """For a submission that the bridge has answered with no."""
    if isinstance(error, Busy):
        reason = "SubmitLimit" if "SubmitJob" in str(error) else "SubmitDeferred"
        return Wait(reason, f"{error}.", _BUSY_SECONDS)
    return Refuse(refused_reason, str(error))
