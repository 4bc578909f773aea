"""Where a cloud is, and how its machines are connected."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base

# Logins and boot data travel in requests, so only loopback may go without TLS.
_ORIGIN = r"(https://[A-Za-z0-9][-A-Za-z0-9.]*|http://(127\.0\.0\.1|localhost))(:[0-9]{1,5})?"
URL_PATTERN = rf"^{_ORIGIN}(/[-A-Za-z0-9_.~/]*)?$"

Url = Annotated[str, Field(pattern=URL_PATTERN, max_length=500)]
Authorities = Annotated[str, Field(pattern="-----BEGIN CERTIFICATE-----", max_length=65536)]
Name = Annotated[str, Field(min_length=1, max_length=255)]
SecurityGroupId = Annotated[str, Field(pattern=r"^sg-[0-9a-f]{8,32}$")]
Uuid = Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]


class Ec2(base.Model):
    region: Annotated[str, Field(pattern=r"^[a-z][-a-z0-9]*[a-z0-9]$", max_length=40)]
    """Such as eu-west-1."""
    endpoint: Url | None = None
    """An https URL in place of the region's own."""
    certificate_authority: Authorities | None = None
    """PEM certificates to trust for the endpoint, in place of the public authorities."""
    subnet: Annotated[str, Field(pattern=r"^subnet-[0-9a-f]{8,32}$")] | None = None
    """The subnet's ID, which also sets the zone. By default, one of the default VPC."""
    security_groups: Annotated[list[SecurityGroupId], Field(max_length=16)] | None = None
    """Their IDs. They must let the manager's SSH in. By default, the VPC's default group."""
    address: Literal["Private", "Public"] = "Private"
    """Which address the Host gets. With Private, the machine has no public one. With Public, that
    changes with each resume."""


class OpenStack(base.Model):
    auth_url: Url = Field(alias="authURL")
    """Keystone's https URL, as in OS_AUTH_URL."""
    certificate_authority: Authorities | None = None
    """PEM certificates to trust for all its services, in place of the public authorities."""
    project: Name | None = None
    """The project's name, for a password. An application credential has its own project."""
    project_domain_id: Name = Field(default="default", alias="projectDomainID")
    """The ID of the project's domain, for a password."""
    user_domain: Name = "Default"
    """The name of the user's domain, for a password."""
    region: Name | None = None
    """Needed where the cloud has several."""
    interface: Literal["Public", "Internal"] = "Public"
    """Which of the catalog's endpoints the manager uses."""
    availability_zone: Name | None = None
    """By default, Nova chooses."""
    network: Uuid | None = None
    """The network's ID. Needed where the project has several."""
    security_groups: Annotated[list[Name], Field(max_length=16)] | None = None
    """Their names. They must let the manager's SSH in. By default, the project's default group."""
    address: Literal["IPv4", "IPv6", "Floating"] = "IPv4"
    """Which address the Host gets. Floating is for clouds that attach one by themselves."""
    suspend_by: Literal["Suspend", "Stop", "Shelve"] = "Suspend"
    """How a machine sleeps. Only Suspend keeps its memory, and only Shelve frees its hypervisor."""
