"""Keeps annotations from taking a pod past its namespace's ResourceQuota."""

import re
from collections.abc import Awaitable, Callable, Sequence

from sluice.core.resources.kinds import Json, Kind
from vkubelet.mapping.annotations import Setting
from vkubelet.translation.inputs import Refusal

_QUOTA = Kind("", "v1", "ResourceQuota")
_COMPUTE = re.compile(r"((requests|limits)\.)?(cpu|memory|.*/gpu)")


async def require_counted(
    items: Callable[[Kind, str], Awaitable[list[Json]]],
    namespace: str,
    uncounted: Sequence[Setting],
) -> None:
    """A quota counts only the containers' resources, and not the options in `uncounted`."""
    for quota in await items(_QUOTA, namespace) if uncounted else ():
        if any(map(_COMPUTE.fullmatch, quota.get("spec", {}).get("hard", {}))):
            name, _, source = uncounted[0]
            raise Refusal(
                "OptionNotAllowed",
                f"ResourceQuota {quota['metadata']['name']} would not count --{name}, which "
                f"{source} sets. Ask for that in the containers' resources, or ask the admin to "
                f"add {name} to the namespace's allow list in spec.pods.sbatch.",
            )
