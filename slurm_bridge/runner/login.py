"""Takes those variables of the site's login that Slurm's record of the job must not have."""

from __future__ import annotations

import os

from slurm_bridge.runner import shapes


def adopt(doorbell: shapes.Json) -> None:
    variables = dict(doorbell.get("variables", {}))
    # The login's TMPDIR may be missing on this node, or the site may give each job its own.
    folder = variables.pop("TMPDIR", "")
    usable = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    if usable and os.environ.get("TMPDIR", "/tmp") == "/tmp":
        variables["TMPDIR"] = folder
    os.environ.update(variables)
