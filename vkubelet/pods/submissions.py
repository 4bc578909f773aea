"""What the bridge's answer to a submission means for a pod."""

from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Busy
from vkubelet.bridges.links import Link

_RETRY_SECONDS = 2.0
_BUSY_SECONDS = 10.0


def note(link: Link, record: pb.Pod | None) -> None:
    """The stream may already have brought something newer."""
    if record and not (record.uid in link.pods and link.pods[record.uid].HasField("job")):
        link.pods[record.uid] = record


def explained(error: BridgeError, refused_reason: str) -> Waiting:
    if isinstance(error, Busy):
        reason = "SubmitLimit" if "SubmitJob" in str(error) else "SubmitDeferred"
        return Waiting(reason, f"{error}.", retry=_BUSY_SECONDS)
    return Problem(refused_reason, str(error))


def unreachable(error: BridgeError, bridge: Key) -> Waiting:
    message = f"{error}. Sluice keeps trying; see SlurmBridge {bridge}."
    return Waiting("SlurmUnreachable", message, retry=_RETRY_SECONDS)
