"""The account that a pod runs as: its namespace's, or one that it names and may use."""

import fnmatch

from sluice.core import clock, names
from sluice.core.kube import reviews
from sluice.core.kube.client import Client
from sluice.core.kube.reviews import Reviewer
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.pods import PodPolicy
from vkubelet.translation import workloads
from vkubelet.translation.inputs import Refusal

_BINDING = Key("", "accounts.sluice.dev")
# For every API server to have heard of a new policy.
_SETTLING_SECONDS = 2


async def account_for(api: Client, policy: PodPolicy, namespace: str, pod: Json | None) -> str:
    named = workloads.named_account(pod)
    account = offered(policy, namespace, named)
    if pod and named:
        # Only the admission policy knows who has asked.
        binding = await api.find(kinds.ADMISSION_BINDING, _BINDING)
        if binding is None or _made_at(pod) < _made_at(binding) + _SETTLING_SECONDS:
            cause = f"The pod is older than the admission policy {_BINDING}, so nobody has checked"
            raise Refusal("AccountNotAllowed", f"{cause} who may use its account. Make it again.")
    return account


def offered(policy: PodPolicy, namespace: str, named: str) -> str:
    """The account that is named, or else the namespace's, if the admin's policy has it."""
    account, shared = _mapped(policy, namespace, named), policy.images and policy.images.shared
    # A directory answers to any letter case.
    if shared and account.lower() == shared.account.lower():
        cause = f"The account {account} keeps the images of all others, so no pod may run as it"
        raise Refusal("AccountNotAllowed", f"{cause}. Ask the admin for another.")
    return account


def _mapped(policy: PodPolicy, namespace: str, named: str) -> str:
    if not named:
        if account := policy.account_of(namespace):
            return account
        remedy = "Ask the admin to add it to spec.pods.accounts."
        raise Refusal("NamespaceNotMapped", f"Namespace {namespace} has no account. {remedy}")
    patterns = (policy.people or {}).get(namespace, [])
    if not any(fnmatch.fnmatchcase(named, pattern) for pattern in patterns):
        remedy = f"Remove {names.ACCOUNT_ANNOTATION}, or ask the admin for spec.pods.people."
        message = f"Pods of namespace {namespace} may not run as {named[:100]!r}. {remedy}"
        raise Refusal("AccountNotAllowed", message)
    return named


def _made_at(body: Json) -> float:
    return clock.parse_time(body["metadata"]["creationTimestamp"])


def hook(namespaces: list[str]) -> Json:
    """An admission policy cannot see which pod a command is for."""
    ways = ["pods/exec", "pods/attach", "pods/portforward"]
    theirs = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ways, "operations": ["CONNECT"]}
    return {"rules": [rule], "namespaceSelector": {"matchExpressions": [theirs]}}


async def review(api: Client, reviewer: Reviewer, request: Json) -> Json:
    """Whether the caller may enter a pod."""
    user, key = request["userInfo"], Key(request["namespace"], request["name"])
    account = workloads.named_account(await api.find(kinds.POD, key))
    if not account or account == user["username"]:
        return {"allowed": True}
    wish = {"verb": "use", "group": "sluice.dev", "resource": "accounts", "name": account}
    wish["namespace"] = key.namespace
    if await reviewer.allows(reviews.caller_of(user), {"resourceAttributes": wish}):
        return {"allowed": True}
    remedy = "That takes the verb use on accounts.sluice.dev in this namespace."
    message = f"{user['username']} may not run commands as the account {account}. {remedy}"
    return {"allowed": False, "status": {"code": 403, "message": message}}
