"""The account that a pod runs as: its namespace's, or one that it names and may use."""

import fnmatch

from sluice.core import clock, names
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.pods import ANY_NAMESPACE, PodPolicy
from vkubelet.translation.inputs import Refusal

_BINDING = Key("", "accounts.sluice.dev")
# For every API server to have heard of a new policy.
_SETTLING_SECONDS = 2


async def account_for(api: Client, policy: PodPolicy, namespace: str, pod: Json | None) -> str:
    named = pod["metadata"].get("annotations", {}).get(names.ACCOUNT_ANNOTATION) if pod else None
    if not pod or not named:
        if account := policy.account_of(namespace):
            return account
        remedy = "Ask the admin to add it to spec.pods.accounts."
        raise Refusal("NamespaceNotMapped", f"Namespace {namespace} has no account. {remedy}")
    require_offered(policy, namespace, named)
    # Only the admission policy knows who has asked.
    binding = await api.find(kinds.ADMISSION_BINDING, _BINDING)
    if binding is None or _made_at(pod) < _made_at(binding) + _SETTLING_SECONDS:
        cause = f"The pod is older than the admission policy {_BINDING}, so nobody has checked"
        raise Refusal("AccountNotAllowed", f"{cause} who may use its account. Make it again.")
    return str(named)


def require_offered(policy: PodPolicy, namespace: str, account: str) -> None:
    people = policy.people or {}
    offered = people.get(namespace, people.get(ANY_NAMESPACE, []))
    if not any(fnmatch.fnmatchcase(account, pattern) for pattern in offered):
        remedy = f"Remove {names.ACCOUNT_ANNOTATION}, or ask the admin for spec.pods.people."
        message = f"Pods of namespace {namespace} may not run as {account[:100]!r}. {remedy}"
        raise Refusal("AccountNotAllowed", message)


def _made_at(body: Json) -> float:
    return clock.parse_time(body["metadata"]["creationTimestamp"])
