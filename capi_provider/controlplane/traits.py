"""A Host's profile and site in Slurm's terms: features and a weight."""

import re

from capi_provider.claimed_hosts import ClaimedHosts
from capi_provider.members import Member
from sluice.core.resources.profiles import COST_TIERS, Profile
from slurm_bridge.protocol import wellknown


def of(member: Member, claimed_hosts: ClaimedHosts) -> tuple[Profile | None, str | None]:
    """Profile and site. Another provider's Machine has no Host, but may have a failure domain."""
    body = claimed_hosts.host_of(member.body)
    if body is None:
        return None, member.body["spec"].get("failureDomain")
    found = body.get("status", {}).get("profile")
    return Profile.model_validate(found) if found else None, body["spec"].get("site")


def features(profile: Profile | None) -> list[str]:
    return [wellknown.PROFILE_FEATURE + word for word in profile.labels] if profile else []


def site_features(site: str | None) -> list[str]:
    """For the nodes of a namespace that has a Site."""
    word = re.sub(r"[^-\w.]", "_", site or "", flags=re.ASCII)
    return [wellknown.SITE_FEATURE + word if word else wellknown.NO_SITE, wellknown.ANY_SITE]


def weight(profile: Profile | None) -> int:
    """Slurm fills the lightest nodes first. By tier, so that like nodes stay equal."""
    tier = profile.cost_tier if profile else None
    return 10 * (COST_TIERS.index(tier) + 1) if tier else 1
