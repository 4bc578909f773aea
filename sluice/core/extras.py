"""Libraries that only some commands need."""

import importlib.util

from sluice.core.errors import SluiceError


def require(extra: str, *modules: str) -> None:
    """Say how to install an extra, if one of its modules is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise SluiceError(
                f"This needs {module}, which is not installed. Install the extra: "
                f"pip install 'cluster-api-provider-sluice[{extra}]'. "
                f"In a checkout: .venv/bin/uv pip install --editable '.[{extra}]'"
            )
