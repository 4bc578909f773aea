"""A Host's profile in Slurm's terms: features and a weight."""

from capi_provider.holdings import Holdings
from capi_provider.slurm.members import Member
from sluice.resources.profiles import COST_TIERS, Profile
from slurm_bridge import wellknown


def profile_of(member: Member, holdings: Holdings) -> Profile | None:
    body = holdings.host_of(member.body)
    found = body.get("status", {}).get("profile") if body else None
    return Profile.model_validate(found) if found else None


def features(profile: Profile | None) -> list[str]:
    return [wellknown.PROFILE_FEATURE + word for word in profile.labels] if profile else []


def weight(profile: Profile | None) -> int:
    """Slurm fills the lightest nodes first. By tier, so that like nodes stay equal."""
    tier = profile.cost_tier if profile else None
    return 10 * (COST_TIERS.index(tier) + 1) if tier else 1
