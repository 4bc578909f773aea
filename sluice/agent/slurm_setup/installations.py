"""Finds the machine's Slurm, be it a package's or a site's own build."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import re

from sluice.agent import system
from sluice.agent.slurm_setup import paths, releases
from sluice.agent.slurm_setup.orders import Order, Refusal, run

COMMANDS = (
    *("sacct", "sacctmgr", "salloc", "sattach", "sbatch", "sbcast", "scancel", "scontrol"),
    *("sdiag", "sinfo", "sprio", "squeue", "sreport", "srun", "sshare", "sstat"),
)
DAEMONS = ("slurmd", "slurmctld", "slurmdbd")
_PLACES = ("usr/local/slurm*", "opt/slurm*", "opt/*/slurm*", "cm/shared/apps/slurm")
_DEFAULT_FILE = re.compile(rb"\0(/[!-~]+)/slurm\.conf(?=\0)")
_CONFIGLESS = b"/run/slurm/conf"


@dataclasses.dataclass(frozen=True)
class Installation:
    prefix: pathlib.Path

    @property
    def is_packaged(self) -> bool:
        return self.prefix == pathlib.Path("/usr")

    def program(self, name: str) -> pathlib.Path | None:
        places = (self.prefix / folder / name for folder in ("sbin", "bin"))
        return next((path for path in places if os.access(path, os.X_OK)), None)

    def required(self, name: str) -> pathlib.Path:
        if found := self.program(name):
            return found
        raise Refusal(
            f"The Slurm in {self.prefix} has no {name}. Add it, or name another in slurmPrefix."
        )

    def release(self) -> releases.Release:
        # Unlike the commands, the daemons answer with no configuration.
        program = next(filter(None, map(self.program, DAEMONS)))
        if found := releases.parse(run(str(program), "-V")):
            return found
        raise Refusal(f"{program} -V names no release. Name a working Slurm in slurmPrefix.")

    def config_dir(self, order: Order) -> pathlib.Path:
        """No command tells where Slurm looks for slurm.conf, but its library holds the path."""
        if order.config_dir:
            return pathlib.Path(order.config_dir)
        daemon = str(self.program(order.daemon))
        libraries = re.findall(r"=> (/\S*libslurm\S*)", system.run("ldd", daemon).stdout)
        for file in [*libraries, daemon]:
            with contextlib.suppress(OSError):
                for folder in _DEFAULT_FILE.findall(pathlib.Path(file).read_bytes()):
                    if folder != _CONFIGLESS:
                        return pathlib.Path(os.fsdecode(folder))
        return pathlib.Path(paths.SLURM_CONFIG) if self.is_packaged else self.prefix / "etc"


def find(order: Order, root: pathlib.Path = pathlib.Path("/")) -> Installation | None:
    if order.prefix:
        named = Installation(pathlib.Path(order.prefix))
        if not named.program("sbatch"):
            raise Refusal(f"There is no {order.prefix}/bin/sbatch. Correct slurmPrefix.")
        return named
    on_path = [pathlib.Path(folder).parent for folder in os.get_exec_path()]
    elsewhere = [
        prefix
        for place in _PLACES
        for pattern in (place, f"{place}/*")
        for prefix in sorted(root.glob(pattern))
    ]
    usual = _with_slurm(on_path)
    # A lone sbatch on the PATH is a site's wrapper, or a client beside the site's own build.
    if whole := [item for item in usual if item.program(order.daemon)]:
        return whole[0]
    builds = _with_slurm(elsewhere)
    builds = [item for item in builds if item.prefix.name == "current"] or builds
    if len({item.prefix.resolve() for item in builds}) > 1:
        names = ", ".join(str(item.prefix) for item in builds)
        raise Refusal(f"This machine has Slurm in {names}. Name one in slurmPrefix.")
    return next(iter(builds or usual[::-1]), None)


def _with_slurm(prefixes: list[pathlib.Path]) -> list[Installation]:
    """Without /, where /bin is only a link to /usr/bin."""
    found = (Installation(prefix) for prefix in prefixes if prefix.name)
    return [item for item in found if item.program("sbatch")]
