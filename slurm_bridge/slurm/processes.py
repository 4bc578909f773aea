"""Runs programs, with a clean environment."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.errors import Outage

# What a site may set so that Slurm's commands work.
_SITE = {"SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME"}
# Of a login's variables, these would change what Slurm's commands do or print, mean something only
# in that session, go into containers, or put a secret into Slurm's record of the job.
_UNFIT = re.compile(
    r"(SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|SCONTROL|SINFO|SACCT|SPRIO|SSTAT|PMIX?|SSH|XDG|LC)_.*"
    r"|SLURMD?_(?!(CONF|CONF_SERVER|CLUSTERS)$).*|(APPTAINER|SINGULARITY)ENV_.*"
    r"|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|DBUS_SESSION_BUS_ADDRESS|DISPLAY"
    r"|HOSTNAME|LANGUAGE|OLDPWD|PWD|SHLVL|TERM|TMPDIR|TMP|TEMP|TZ|_"
    r"|(?i:.*(TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|JWT).*)"
    r"|(?i:.*_(KEY|PASS|PWD|PAT|AUTH))"
    # A node's login shell sets PATH anew, and would take these modules for loaded all the same.
    r"|LOADEDMODULES|_LMFILES_.*|__MODULES_.*|_ModuleTable.*|__LMOD_.*|__Init_Default_Modules"
)
_PASSWORD = re.compile(r"([-+\w]+://)?[^\s:/@]+:(?!//)\S*@")
_login: dict[str, str] = {}


@dataclasses.dataclass(frozen=True)
class Result:
    code: int
    output: str
    errors: str


def keep_login_variables() -> None:
    """At a site, where commands and jobs need what they would get from a person's own shell."""
    if os.geteuid():  # Root's would go to the jobs of every account.
        _login.update({k: v for k, v in os.environ.items() if not _UNFIT.fullmatch(k)})
    # Or each scancel with a filter, also a runner's, would first fetch the site's whole queue.
    _login["SCANCEL_CTLD"] = "true"


def for_runners() -> dict[str, str]:
    """Those that go by way of the spool: proxies with a password, and a TMPDIR to try."""
    found = {k: v for k, v in _login.items() if k.lower().endswith("_proxy") and _PASSWORD.match(v)}
    return found | {name: os.environ[name] for name in {"TMPDIR"} & os.environ.keys()}


def environment(account: Account | None) -> dict[str, str]:
    """Built afresh: sbatch copies its environment into the job, and obeys SBATCH_* variables."""
    found = {name: value for name, value in _login.items() if not _PASSWORD.match(value)}
    found.update({name: os.environ[name] for name in _SITE & os.environ.keys()})
    found.update(PATH=os.environ.get("PATH", wellknown.SYSTEM_PATH), LANG="C.UTF-8")
    if account is not None:
        found.update(HOME=account.home, USER=account.name, LOGNAME=account.name)
    return found


async def start(
    *argv: str, account: Account | None = None, env: Mapping[str, str] | None = None, **more: Any
) -> asyncio.subprocess.Process:
    if account is not None and account.uid != os.geteuid():
        more.update(user=account.uid, group=account.gid, extra_groups=account.groups)
    more = {**dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE), **more}
    variables = {**environment(account), **(env or {})}
    try:
        return await asyncio.create_subprocess_exec(*argv, env=variables, cwd="/", **more)
    except OSError as error:
        raise Outage(f"Cannot run {argv[0]}: {error.strerror}") from error


async def run(
    *argv: str,
    stdin: str = "",
    account: Account | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> Result:
    process = await start(*argv, account=account, env=env)
    try:
        output, errors = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
    except asyncio.TimeoutError:
        raise Outage(f"{argv[0]} gave no answer within {timeout:.0f} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    code = await process.wait()
    return Result(code, output.decode(errors="replace"), errors.decode(errors="replace").strip())
