"""What the phases of one reconcile of a SlurmControlPlane share."""

import dataclasses

from capi_provider.members import Member
from sluice.core.resources.bootstrap import Role
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Key


@dataclasses.dataclass(frozen=True)
class Scope:
    plane: SlurmControlPlane
    cluster: Key
    # Oldest first.
    machines: list[Member]
    # Which certificate of the authority the controllers should have: see `Keys.renewal`.
    renewal: str = ""

    @property
    def controllers(self) -> list[Member]:
        return [member for member in self.machines if member.role is Role.CONTROLLER]

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.machines if member.role is not Role.CONTROLLER]

    @property
    def ranked(self) -> list[Member]:
        """The controllers in slurm.conf, the primary first.

        One keeps its place until its Machine is gone, and so its slurmctld is too. Two must never
        both take themselves for the primary of one state folder.
        """
        provisioned = [member for member in self.controllers if member.provisioned]
        return provisioned[: self.plane.spec.replicas]

    @property
    def serving(self) -> list[Member]:
        return [member for member in self.ranked if member.held]
