"""A made-up group, as the live balancer sees it."""

from balancer.live.sides import LiveGroup
from capi_provider.members import Member
from sluice.core.resources.balancers import GroupTerms
from sluice.core.resources.hosts import Host


def seat(name, side, template, machines=(), notes=None):
    facts = {"os": "debian", "architecture": "amd64", "cpus": 8, "memoryMiB": 16384, "python": "3"}
    hosts = [
        Host.model_validate(
            {
                "metadata": {"name": host},
                "spec": {"address": host, "sshKeySecretRef": {"name": "key"}, "site": site},
                "status": {"facts": {"hostname": host, **facts}, "profile": {"labels": labels}},
            }
        )
        for host, labels, site in (("a", [], "north"), ("b", ["avx512"], "south"))
    ]
    deployment = {"metadata": {"annotations": notes or {}}, "spec": {"template": {"spec": {}}}}
    bootstrap = {"metadata": {"name": name}, "spec": {"template": {"spec": template}}}
    members = {host: Member({"status": {"nodeRef": {"name": host}}}) for host in machines}
    return LiveGroup(GroupTerms(name=name, max=9), side, deployment, bootstrap, hosts, members)
