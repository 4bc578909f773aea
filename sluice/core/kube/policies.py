"""Installs the admission policies in a package's policies.yaml.

They are not among the manifests, since clusterctl removes those for a moment in each upgrade.
"""

import asyncio
import importlib.resources
import logging

import yaml

from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds

_RETRY_SECONDS = 2
log = logging.getLogger(__name__)


async def install(api: Client, package: str) -> None:
    text = importlib.resources.files(package).joinpath("policies.yaml").read_text()
    for policy in yaml.safe_load_all(text):
        name = policy["metadata"]["name"]
        spec = {"policyName": name, "validationActions": ["Deny"]}
        while True:
            try:
                await api.apply(kinds.ADMISSION_POLICY, policy)
                await api.apply(kinds.ADMISSION_BINDING, {"metadata": {"name": name}, "spec": spec})
                break
            except ApiError as error:
                remedy = "Apply this release's manifests."
                log.warning(
                    "Waiting to install the admission policy %s: %s. %s", name, error, remedy
                )
                await asyncio.sleep(_RETRY_SECONDS)
