"""Where a cloud is."""

from sluice.resources import base


class Ec2(base.Model):
    region: str
    """Such as eu-west-1."""


class OpenStack(base.Model):
    project: str
    """The project's name."""
