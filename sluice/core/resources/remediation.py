"""What a MachineHealthCheck makes to have a Machine rebooted before it is replaced."""

from typing import Annotated

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.infrastructure import GROUP
from sluice.core.resources.kinds import Kind
from sluice.core.resources.power import Seconds


class RemediationSpec(base.Model):
    reboots: Annotated[int, Field(ge=0, le=10)] = 1
    """How many reboots are tried before the Machine is deleted."""
    timeout_seconds: Seconds = 900
    """How long the Machine may take to become healthy after each."""


class RemediationStatus(base.Status):
    reboots: int = 0
    """How many have been tried."""
    rebooted_at: base.Time | None = None
    """When the last one began."""
    ended_boot: str | None = None
    """The boot that it ended, if the Host still answered."""


class SluiceRemediation(base.Resource):
    """Reboots the Host of the Machine that owns this, and deletes the Machine if that fails."""

    KIND = Kind(GROUP, base.VERSION, "SluiceRemediation")
    COLUMNS = (
        base.CLUSTER_COLUMN,
        Column("Reboots", ".status.reboots", "integer"),
        *base.condition_columns("Ready"),
    )

    spec: RemediationSpec = Field(default_factory=RemediationSpec)
    """What to try."""
    status: RemediationStatus = Field(default_factory=RemediationStatus)
    """What has been tried."""


class RemediationTemplateBody(base.Model):
    spec: RemediationSpec = Field(default_factory=RemediationSpec)
    """Spec of each SluiceRemediation."""


class SluiceRemediationTemplate(base.Object):
    """What a MachineHealthCheck's spec.remediation.templateRef names."""

    KIND = Kind(GROUP, base.VERSION, "SluiceRemediationTemplate")
    COLUMNS = (Column("Reboots", ".spec.template.spec.reboots", "integer"),)

    spec: base.TemplateSpec[RemediationTemplateBody]
    """The pattern."""
